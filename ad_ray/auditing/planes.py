"""Refuses pictures that were cut in several planes, since a model averages them as one stack.

File names, or the shapes of one subject's pictures, suggest the planes; the pixels confirm them.
"""

from itertools import combinations

import numpy as np
import pandas as pd

from ad_ray.auditing.slice_reader import SliceReader
from ad_ray.data.identity.similarity import probe_rows
from ad_ray.data.layouts import plane_in
from ad_ray.errors import MixedPlanesError

_SUBJECTS_READ, _PICTURES_READ = 8, 12
_LEAST_SHARE = 0.02  # A few random names may happen to hold such letters as cor.
_SAME_PLANE = 0.9  # The correlation of two groups' mean thumbnails.


def require_one_plane(slices: SliceReader, thumbnails: np.ndarray) -> None:
    """Refuse pictures in several planes. `thumbnails` has one for each of the source's images.

    Volumes are all cut the same way, and need no check.
    """
    pictures = slices.source.images.reset_index(drop=True).query("slice < 0")
    for group in (_named_planes(pictures), _shapes_within_subjects(slices, pictures)):
        rows = {name: own.index.to_numpy() for name, own in group.groupby(group)}
        means = {name: thumbnails[r[probe_rows(len(r))]].mean(axis=0) for name, r in rows.items()}
        for one, other in combinations(rows, 2):
            if np.corrcoef(means[one].ravel(), means[other].ravel())[0, 1] < _SAME_PLANE:
                files = [f"{pictures['path'][rows[name][0]]} is {name}" for name in (one, other)]
                raise MixedPlanesError(", and ".join(files))


def _named_planes(pictures: pd.DataFrame) -> pd.Series:
    planes = pictures["path"].map(plane_in)
    is_common = planes.map(planes.value_counts(normalize=True)) >= _LEAST_SHARE
    return planes[is_common & (planes != "")]


def _shapes_within_subjects(slices: SliceReader, pictures: pd.DataFrame) -> pd.Series:
    """Empty unless some subjects all have the same two or three shapes, as three planes give."""
    if "subject" not in pictures or pictures.empty:
        return pd.Series()
    subjects = pictures[pictures["subject"].isin(pictures["subject"].unique()[:_SUBJECTS_READ])]
    sample = subjects.groupby("subject").head(_PICTURES_READ)
    sizes = ["{1}×{0} pixels".format(*image.shape) for image in slices.read(sample)]
    shapes = pd.Series(sizes, sample.index)
    each = shapes.groupby(sample["subject"]).nunique()
    return shapes if shapes.nunique() <= 3 and (each > 1).mean() > 0.5 else pd.Series()

"""Signs that groups of slices are parts of subjects rather than whole subjects."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.extmath import randomized_svd

from ad_ray.data.identity.similarity import Signatures

_SHORT = 0.6  # Of the typical group; the smaller part of a split subject is at most half.
_RARE = 0.1
_LEVEL_SLACK_SLICES = 2
_BAND_NEIGHBOURS = 4
_LEAST_BAND_SHARE = 0.05  # Among thousands of subjects, a few stand apart by chance.


def find_pieces(slices: Signatures, subject: np.ndarray, chains: coo_array) -> np.ndarray:
    """Tell, for each group of slices, whether it may be only a part of a subject.

    `subject` numbers each slice's group, and `chains` links the neighbouring slices.
    """
    sizes = np.bincount(subject)
    if sizes.max() == 1:
        return sizes == 1
    short = sizes < _SHORT * np.median(sizes[subject])
    if short.mean() > _RARE:
        # Subjects may just differ in their slice counts; if so, even the short groups overlap.
        short &= _miss_common_level(slices.shared[:, 0], subject, chains)
    # In thin stacks the first component is head shape, so follow what changes within subjects.
    changes = slices.shared - pd.DataFrame(slices.shared).groupby(subject).transform("mean")
    level = slices.shared @ randomized_svd(changes.to_numpy(), 1, random_state=0)[2][0]
    return (sizes == 1) | short | _miss_common_level(level, subject, chains)


def _miss_common_level(level: np.ndarray, subject: np.ndarray, chains: coo_array) -> np.ndarray:
    """Whole subjects all pass through some level of the brain; both parts of one cannot."""
    slack = _LEVEL_SLACK_SLICES * np.median(np.abs(level[chains.row] - level[chains.col]))
    by_subject = pd.Series(level).groupby(subject)
    low, high = by_subject.min().to_numpy() - slack, by_subject.max().to_numpy() + slack
    covering = np.searchsorted(np.sort(low), high, "right") - np.searchsorted(np.sort(high), high)
    common = high[covering.argmax()]
    return (low > common) | (high < common)


def in_separate_bands(shared: np.ndarray, subject: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether a class's groups form clusters, as when all lack the same middle slices."""
    centres = pd.DataFrame(shared[:, :3]).groupby(subject).mean()
    for _, group in centres.groupby(pd.Series(labels).groupby(subject).first()):
        if len(group) > _BAND_NEIGHBOURS:
            graph = kneighbors_graph(group.to_numpy(), _BAND_NEIGHBOURS)
            sizes = np.bincount(connected_components(graph, directed=False)[1])
            if sizes.max() < (1 - _LEAST_BAND_SHARE) * len(group):
                return True
    return False

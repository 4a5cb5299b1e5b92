"""The outline that a model's training pictures share, with which it then cuts raw scans.

A head that is cut with its own brain mask looks more atrophied than the Kaggle set's heads, which
were all cut with one atlas mask.
"""

from statistics import mode

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Audit
from ad_ray.data.scans import SLICES_A_VOLUME
from ad_ray.inference.one_subject import levels_in_stack
from ad_ray.preprocessing.chain_settings import ChainSettings, pack_outline
from ad_ray.preprocessing.steps import FULL_SIZE, THUMBNAIL, preprocess
from ad_ray.preprocessing.t1.chain import CHAIN_VERSION
from ad_ray.preprocessing.t1.frame import common_outline, template_slices

_FEWEST_SLICES = 24  # The Kaggle set's train/ folder has 25 or 26 of each subject's 32.
_FEWEST_STACKS, _MOST_STACKS = 5, 16
_LEAST_LIKENESS = 0.7  # The Kaggle set has 0.78, and phantoms about 0.5.


def chain_for_pictures(
    audit: Audit, thumbnails: np.ndarray, session: np.ndarray
) -> ChainSettings | None:
    """Return the chain that makes a raw scan like these pictures, or None if none does.

    They must be runs of neighbouring slices in the papers' frame, and have a common outline.

    Args:
        thumbnails, session: For each of `audit.usable`, its thumbnail and its session's number.
    """
    images = audit.usable
    stacks = _stacks(session)
    if (images["slice"] >= 0).any() or len(stacks) < _FEWEST_STACKS:
        return None
    template = np.stack([preprocess(one, THUMBNAIL) for one in template_slices()])
    stacks = [rows[_from_the_bottom(thumbnails[rows], template)] for rows in stacks]
    mean, count = thumbnails[np.array(stacks)].mean(axis=0), len(stacks[0])
    runs = [np.arange(count) + start for start in range(SLICES_A_VOLUME - count + 1)]
    levels = max(runs, key=lambda run: _likeness(mean, template[run]))
    if not _is_in_frame(mean, template[levels]):
        return None
    # At any level that the pictures lack, the outline is the template's.
    slices = np.stack([template_slices()] * len(stacks))
    for own, rows in zip(slices, stacks, strict=True):
        pictures = audit.slices.read(images.iloc[rows])
        own[levels] = [preprocess(one, FULL_SIZE) for one in pictures]
    outline = common_outline(slices)
    return None if outline is None else ChainSettings(CHAIN_VERSION, pack_outline(outline))


def _stacks(session: np.ndarray) -> list[np.ndarray]:
    """The rows of some sessions, which all have the commonest number of pictures."""
    stacks = list(pd.Series(session).groupby(session).indices.values())
    count = mode(sorted(map(len, stacks)))
    if not _FEWEST_SLICES <= count <= SLICES_A_VOLUME:
        return []
    # Rows are in the order of the files' content, so this is a sample that no name changes.
    return sorted((rows for rows in stacks if len(rows) == count), key=min)[:_MOST_STACKS]


def _from_the_bottom(stack: np.ndarray, template: np.ndarray) -> np.ndarray:
    """The order of one subject's slices, since their files need not be numbered."""
    order = np.argsort(levels_in_stack(stack), kind="stable")
    spread = template[np.linspace(0, len(template) - 1, len(stack)).round().astype(int)]
    return max(order, order[::-1], key=lambda rows: _likeness(stack[rows], spread))


def _is_in_frame(mean: np.ndarray, template: np.ndarray) -> bool:
    """Like the template, and more so where it lies than one pixel aside."""
    aside = (np.roll(mean, step, axis) for step in (-1, 1) for axis in (1, 2))
    rivals = [_LEAST_LIKENESS, *(_likeness(moved, template) for moved in aside)]
    return _likeness(mean, template) > max(rivals)


def _likeness(stack: np.ndarray, template: np.ndarray) -> float:
    """Inside the brain, since any two ovals on a black background correlate."""
    inside = template > 0
    with np.errstate(invalid="ignore"):
        return float(np.nan_to_num(np.corrcoef(stack[inside], template[inside])[0, 1]))

"""The papers' frame: the position, scale, outline and grey levels of the Kaggle set's slices."""

from functools import cache

import numpy as np
from scipy import ndimage

from ad_ray.data.scans import SLICES_A_VOLUME
from ad_ray.preprocessing.t1.prepared import PreparedScan
from ad_ray.preprocessing.t1.template import AFFINE, load_template

SHAPE = SLICES_A_VOLUME, 208, 176
# From (slice, row, column) to the template's millimetres, fitted to the Kaggle set's mean.
_TO_TEMPLATE = np.array(
    [
        [0.030, 0.008, -1.058, 90.4],
        [0.023, 1.057, 0.025, -128.0],
        [0.956, -0.074, 0.029, 2.1],
        [0, 0, 0, 1],
    ]
)
# What `_tissue_levels` finds in the Kaggle set: the mean over its 200 subjects.
_KAGGLE_LEVELS = np.array([29.0, 146.0, 213.0])
_BACKGROUND_LEVEL = 15  # JPEG's ripples stay under it.
_RIM_PIXELS = 2
_MOST_DISPUTED = 0.03  # Of the outline's area.


def axial_slices(prepared: PreparedScan, outline: np.ndarray | None = None) -> np.ndarray:
    """Return uint8 slices of SHAPE, which are black outside `outline`, or else the template's."""
    return with_kaggle_levels(
        cut(prepared.voxels), _template_outline() if outline is None else outline
    )


def template_slices() -> np.ndarray:
    """Return the template's own uint8 slices in this frame."""
    return with_kaggle_levels(cut(load_template().voxels), _template_outline())


def common_outline(slices: np.ndarray) -> np.ndarray | None:
    """Return the mask that cut all of these (subjects, 32, height, width) slices, if one did."""
    if slices.shape[1:] != SHAPE or not len(slices):
        return None
    share = (slices > _BACKGROUND_LEVEL).mean(axis=0)
    outline = ndimage.binary_fill_holes(share > 0.5, axes=(1, 2))
    # Where the subjects disagree, but for dark fluid well inside the brain.
    disputed = (np.abs(share - 0.5) < 0.4) & ~_without_rim(outline)
    return outline if disputed.sum() < _MOST_DISPUTED * outline.sum() else None


def cut(voxels: np.ndarray) -> np.ndarray:
    """Return float32 slices of any volume on the template's grid, with its own grey levels."""
    from ad_ray.preprocessing.t1.grids import Volume

    volume = Volume(
        voxels.transpose(2, 1, 0).astype(np.float32, order="C"), AFFINE[:, [2, 1, 0, 3]]
    )
    return volume.resample(_TO_TEMPLATE, SHAPE, cubic=True).voxels


def with_kaggle_levels(slices: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Give fluid, grey and white matter their Kaggle levels, since sequences differ in contrast."""
    fluid, grey, white = _tissue_levels(slices)
    # Above white matter there are only noise, fat and vessels, which need no more contrast.
    levels, targets = [fluid, grey, white, 2 * white], [*_KAGGLE_LEVELS, 2 * _KAGGLE_LEVELS[-1]]
    # Nothing is darker than fluid, as in the Kaggle set. That includes what stripping erased.
    return np.rint(np.interp(slices, levels, targets).clip(max=255) * outline).astype(np.uint8)


def _tissue_levels(slices: np.ndarray) -> tuple[float, float, float]:
    """The levels of fluid, grey and white matter, measured so that atrophy hardly moves them.

    Matching whole histograms would hide the extra fluid that is the sign of the disease.
    """
    values = slices[_without_rim(_template_outline()) & (slices > 3)]  # Not what stripping erased.
    if not values.size:
        return 1, 2, 3
    fluid, white = np.quantile(values, [0.01, 0.83])
    return fluid, np.quantile(values[values >= fluid + 0.35 * (white - fluid)], 0.3), white


def _without_rim(outline: np.ndarray) -> np.ndarray:
    return ndimage.minimum_filter(outline, 2 * _RIM_PIXELS + 1, axes=(1, 2))


@cache
def _template_outline() -> np.ndarray:
    return cut(load_template().brain) > 0.5

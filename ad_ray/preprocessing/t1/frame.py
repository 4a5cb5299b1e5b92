"""The papers' frame: the position, scale, outline and grey levels of the Kaggle set's slices."""

from functools import cache

import numpy as np
from scipy import ndimage

from ad_ray.data.scans import SLICES_A_VOLUME
from ad_ray.preprocessing.t1.intensity import WHITE_LEVEL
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
_KAGGLE_WHITE_LEVEL = 215
_BACKGROUND_LEVEL = 15  # JPEG's ripples stay under it.


def axial_slices(prepared: PreparedScan, outline: np.ndarray | None = None) -> np.ndarray:
    """Return uint8 slices of SHAPE, which are black outside `outline`, or else the template's."""
    slices = _cut(prepared.voxels) * (_template_outline() if outline is None else outline)
    return np.rint(slices * (_KAGGLE_WHITE_LEVEL / WHITE_LEVEL)).clip(0, 255).astype(np.uint8)


def template_slices() -> np.ndarray:
    """Return the template's own uint8 slices in this frame."""
    return np.rint(_cut(load_template().voxels) * _template_outline()).astype(np.uint8)


def common_outline(slices: np.ndarray) -> np.ndarray | None:
    """Return the mask that cut all of these (subjects, 32, height, width) slices, if one did."""
    if slices.shape[1:] != SHAPE or not len(slices):
        return None
    return (slices > _BACKGROUND_LEVEL).mean(0) > 0.5


@cache
def _template_outline() -> np.ndarray:
    return _cut(load_template().brain.view(np.uint8)) > 0.5


def _cut(voxels: np.ndarray) -> np.ndarray:
    matrix = np.linalg.inv(AFFINE) @ _TO_TEMPLATE
    return ndimage.affine_transform(voxels, matrix, output_shape=SHAPE, output=np.float32, order=1)

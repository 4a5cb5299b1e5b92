"""The ICBM152 template, whose grid every prepared scan is on."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage

from ad_ray.data.formats import nifti

ASSETS = Path(__file__).parent / "assets"
SHAPE = 197, 233, 189
AFFINE = np.array([[1.0, 0, 0, -98], [0, 1, 0, -134], [0, 0, 1, -72], [0, 0, 0, 1]])
_MARGIN_MM = 8  # Holds the Kaggle set's outline, and stops short of the face.


@dataclass(frozen=True)
class Template:
    """Read-only arrays on a 1 mm grid whose axes run to right, front and top."""

    voxels: np.ndarray  # float32, and zero outside the brain.
    brain: np.ndarray
    region: np.ndarray  # The brain and a margin. A prepared scan keeps nothing outside it.


@cache
def load_template() -> Template:
    """Read the template, once in each process."""
    voxels = np.ascontiguousarray(nifti.read((ASSETS / "icbm152.nii.gz").read_bytes()).voxels)
    brain = voxels > 0
    # Distances on every other voxel take an eighth of the time.
    distance = ndimage.distance_transform_edt(~brain[::2, ::2, ::2], sampling=2)
    for axis, side in enumerate(SHAPE):
        steps = np.arange(side)
        distance = (distance.take(steps // 2, axis) + distance.take((steps + 1) // 2, axis)) / 2
    template = Template(voxels, brain, distance <= _MARGIN_MM)
    for array in vars(template).values():
        array.flags.writeable = False
    return template

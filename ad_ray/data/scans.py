"""A whole scan, as a reader returns it: a picture, or a volume with its geometry."""

from dataclasses import dataclass

import numpy as np

# The table of images has this many rows for a volume, so every view makes this many of it.
SLICES_A_VOLUME = 32
MIN_PLANES = 8  # Fewer do not make a volume.


@dataclass(frozen=True)
class PictureScan:
    """A JPEG, PNG or TIFF: one slice, whose place and size in the head are unknown."""

    pixels: np.ndarray  # uint8 (height, width).


@dataclass(frozen=True)
class VolumeScan:
    """A NIfTI, Analyze, MGZ or DICOM scan, on the grid and in the units that it was stored in."""

    voxels: np.ndarray  # float32, with three axes. A single slice has one of length 1.
    affine: np.ndarray  # 4×4, from voxel indices to millimetres towards right, front and top (RAS).


Scan = PictureScan | VolumeScan


def is_volume(shape: tuple[int, ...]) -> bool:
    """Tell whether an array of this shape is more than a single slice."""
    return sum(side > 1 for side in shape) > 2

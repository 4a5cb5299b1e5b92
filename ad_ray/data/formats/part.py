"""What one file's header says."""

import math
from dataclasses import dataclass

from ad_ray.errors import TooLargeError

MAX_VOXELS = 2**26
MIN_PLANES = 8  # Fewer do not make a volume.


@dataclass(frozen=True, slots=True)
class Part:
    kind: str  # "picture", "nifti", "header" (of a pair), "dicom" or "other" (maybe an .img).
    shape: tuple[int, ...] = ()
    patient: str = ""
    series: str = ""  # Only of a DICOM file that holds one slice and says where it lies.
    position: tuple[float, ...] = ()
    note: str = ""
    tile_pixels: int = 0  # Of a TIFF.


def is_volume(shape: tuple[int, ...]) -> bool:
    return sum(side > 1 for side in shape) > 2


def require_few_voxels(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise TooLargeError(f"the volume has more than {MAX_VOXELS:,} voxels")

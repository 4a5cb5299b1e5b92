"""The most memory that decoding a scan and taking its views needs, from its files' headers."""

import math
from collections.abc import Sequence

from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.limits import MAX_PIXELS, MAX_VOXELS
from ad_ray.data.scans import SLICES_A_VOLUME, is_volume
from ad_ray.preprocessing.t1.chain import memory_needed
from ad_ray.preprocessing.view_registry import get_view
from ad_ray.preprocessing.volumes import MAX_VOXEL_RATIO, SURVEY_SIDE
from ad_ray.recipes.schema import AXIAL

# Bytes for each of these, in the costliest encoding.
_PIXEL = 20  # Of a slice: a float TIFF's copies, or a transparent PNG's.
_VOXEL = 5  # A float32, and whether it is finite.
_SURVEYED_VOXEL = 64  # Its coordinates, twice.
_STORED_VOXEL = 8  # Of the one DICOM file that is open: inflated, and then as an array.


def decoded_pixels(infos: Sequence[FileInfo], view: str = AXIAL) -> int:
    """Return the most pixels that one view's images of a scan can have in all."""
    if _is_one_volume(infos):
        return SLICES_A_VOLUME * math.prod(get_view(view).shape)
    pixels = _voxels(infos)
    # A NIfTI or DICOM slice is stretched until its pixels are square.
    return min(MAX_PIXELS, pixels if infos[0].kind == "picture" else pixels * MAX_VOXEL_RATIO)


def decoding_bytes(
    infos: Sequence[FileInfo], views: Sequence[str] = (AXIAL,), chain: bool = False
) -> int:
    """Return the most bytes in use at once while these views' images are made, those included.

    With `chain`, a whole volume is first prepared as a raw T1 scan.
    """
    total, voxels = _PIXEL * sum(decoded_pixels(infos, view) for view in views), _voxels(infos)
    if infos[0].kind == "picture":
        return max(total, _PIXEL * min(MAX_PIXELS, infos[0].tile_pixels))
    total += _VOXEL * voxels
    if infos[0].kind == "dicom":
        total += _STORED_VOXEL * _voxels(infos[:1])
    if _is_one_volume(infos):
        total += _SURVEYED_VOXEL * min(voxels, SURVEY_SIDE**3)
        if chain:
            total += memory_needed((voxels, 1, 1))
    return total


def _is_one_volume(infos: Sequence[FileInfo]) -> bool:
    return any(is_volume(info.shape) for info in infos) or sum(bool(p.series) for p in infos) > 1


def _voxels(infos: Sequence[FileInfo]) -> int:
    """A scan that declares more than the limit is refused before it takes any."""
    return min(MAX_VOXELS, sum(abs(math.prod(map(int, info.shape))) for info in infos))

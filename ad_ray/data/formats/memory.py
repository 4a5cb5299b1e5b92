"""The most memory that decoding a scan takes, from its files' headers."""

import math
from collections.abc import Sequence

from ad_ray.data.decode import MAX_PIXELS
from ad_ray.data.formats.part import MAX_VOXELS, Part, is_volume
from ad_ray.data.formats.volume import MAX_VOXEL_RATIO, SLICE_SHAPE, SLICES_A_VOLUME, SURVEY_SIDE

# Bytes for each of these, in the costliest encoding.
_PIXEL = 20  # Of a slice: a float TIFF's copies, or a transparent PNG's.
_VOXEL = 5  # A float32, and whether it is finite.
_SURVEYED_VOXEL = 64  # Its coordinates, twice.
_STORED_VOXEL = 8  # Of the one DICOM file that is open: inflated, and then as an array.


def decoded_pixels(parts: Sequence[Part]) -> int:
    """The most that the scan's slices can have in all, at a byte each."""
    if _is_one_volume(parts):
        return SLICES_A_VOLUME * math.prod(SLICE_SHAPE)
    pixels = _voxels(parts)
    # A NIfTI or DICOM slice is stretched until its pixels are square.
    return min(MAX_PIXELS, pixels if parts[0].kind == "picture" else pixels * MAX_VOXEL_RATIO)


def decoding_bytes(parts: Sequence[Part]) -> int:
    """At the peak, the slices included."""
    total, voxels = _PIXEL * decoded_pixels(parts), _voxels(parts)
    if parts[0].kind == "picture":
        return max(total, _PIXEL * min(MAX_PIXELS, parts[0].tile_pixels))
    total += _VOXEL * voxels
    if parts[0].kind == "dicom":
        total += _STORED_VOXEL * _voxels(parts[:1])
    if _is_one_volume(parts):
        total += _SURVEYED_VOXEL * min(voxels, SURVEY_SIDE**3)
    return total


def _is_one_volume(parts: Sequence[Part]) -> bool:
    return any(is_volume(part.shape) for part in parts) or sum(bool(p.series) for p in parts) > 1


def _voxels(parts: Sequence[Part]) -> int:
    """A scan that declares more than the limit is refused before it takes any."""
    return min(MAX_VOXELS, sum(abs(math.prod(map(int, part.shape))) for part in parts))

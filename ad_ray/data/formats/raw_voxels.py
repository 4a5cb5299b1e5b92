"""Voxels that follow a header, plain or gzipped, as NIfTI, Analyze and MGH store them."""

import gzip
import io
import math

import numpy as np

from ad_ray.data.limits import require_few_voxels
from ad_ray.errors import BadImageError, UnsupportedFormatError

_GZIP_SIGNATURE = b"\x1f\x8b\x08"
_BLOCK_VOXELS = 2**16


def opened(content: bytes) -> io.BufferedIOBase:
    """Open a file's content, inflating it as it is read if it is gzipped."""
    file = io.BytesIO(content)
    return gzip.GzipFile(fileobj=file) if content.startswith(_GZIP_SIGNATURE) else file


def first_bytes(content: bytes, count: int) -> bytes:
    """Return the start of a file, inflated if it is gzipped."""
    with opened(content) as file:
        return file.read(count)


def without_single_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Drop the axes of length 1 beyond the third."""
    return tuple(map(int, shape[:3] + tuple(side for side in shape[3:] if side != 1)))


def require_one_volume(shape: tuple[int, ...]) -> None:
    """Refuse a declared shape that is impossible, 4D or too large."""
    if min(shape) < 1:
        raise BadImageError("the header declares an impossible size")
    if len(shape) > 3:
        raise UnsupportedFormatError(
            f"the file holds {math.prod(shape[3:]):,} volumes (4D); save the one to use by itself"
        )
    require_few_voxels(shape)


def read_voxels(
    content: bytes,
    offset: int,
    shape: tuple[int, ...],
    dtype: np.dtype,
    scaling: tuple[float, float],
    most_trailing_bytes: int,
) -> np.ndarray:
    """Read float32 voxels with three axes, scaled by a slope and an intercept.

    It reads a block at a time, so that the stored values are never all in memory beside the result.
    """
    voxels = np.empty(math.prod(shape), np.float32)
    with opened(content) as file:
        file.seek(offset)
        for start in range(0, voxels.size, _BLOCK_VOXELS):
            block = voxels[start : start + _BLOCK_VOXELS]
            if len(stored := file.read(block.size * dtype.itemsize)) < block.size * dtype.itemsize:
                raise BadImageError("the file holds fewer voxels than its header declares")
            block[:] = np.frombuffer(stored, dtype)
            if scaling != (1, 0):
                block[:] = block * scaling[0] + scaling[1]
        # Asking for more than is due makes gzip reach its checksum.
        if len(file.read(most_trailing_bytes + 1)) > most_trailing_bytes:
            raise BadImageError("the file holds more voxels than its header declares")
    return voxels.reshape((*shape, 1, 1)[:3], order="F")

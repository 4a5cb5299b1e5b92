"""NIfTI-1, NIfTI-2 and Analyze: single files and pairs, plain or gzipped."""

import gzip
import io
import logging
import math
from typing import Any

import numpy as np

from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.limits import require_few_voxels
from ad_ray.data.scans import VolumeScan
from ad_ray.errors import BadImageError, TooLargeError, UnsupportedFormatError

_GZIP_SIGNATURE = b"\x1f\x8b\x08"
_FIRST_BYTES, _SECOND_BYTES = 348, 540  # The header of each version, which starts with its size.
_HEADER_SIZES = {
    size.to_bytes(4, order): size
    for size in (_FIRST_BYTES, _SECOND_BYTES)
    for order in ("little", "big")
}
_MAX_EXTENSION_BYTES = 2**24
_MAX_PADDING_BYTES = 4096
_BLOCK_VOXELS = 2**16
_NO_ORIENTATION = (
    "its header gives no orientation, so it is taken as stored right to left, back to front "
    "and bottom to top (the Analyze convention)"
)
# Outside the logging tree: nibabel reports each header field that it mends.
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)


def kind_of(content: bytes) -> str:
    """Tell from the signature whether a file is "nifti", a pair's "header", or "other"."""
    if not (block := _header_block(content)):
        return "other"
    magic = block[4:7] if len(block) == _SECOND_BYTES else block[344:347]
    return "nifti" if magic in (b"n+1", b"n+2") else "header"


def peek(content: bytes) -> FileInfo:
    """Read the header alone."""
    header = _header(content)
    oriented = header.get("sform_code") or header.get("qform_code")
    return FileInfo(kind_of(content), _shape(header), note="" if oriented else _NO_ORIENTATION)


def read(content: bytes, image: bytes | None = None) -> VolumeScan:
    """Read a single file, or a pair's header and its .img."""
    header = _header(content)
    shape, dtype, offset = _shape(header), header.get_data_dtype(), header.get_data_offset()
    if min(shape) < 1 or offset < 0:
        raise BadImageError("the header declares an impossible size")
    if len(shape) > 3:
        raise UnsupportedFormatError(
            f"the file holds {math.prod(shape[3:]):,} volumes (4D); save the one to use by itself"
        )
    require_few_voxels(shape)
    if offset > _MAX_EXTENSION_BYTES:
        raise TooLargeError(f"the header is larger than {_MAX_EXTENSION_BYTES >> 20} MiB")
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        label = header.get_value_label("datatype")
        raise UnsupportedFormatError(f"the voxels are {label}, not grey values of up to 64 bits")
    if image is None:
        image, offset = content, max(offset, header.single_vox_offset)

    with _opened(image) as file:
        file.seek(offset)
        voxels = _read_voxels(file, math.prod(shape), dtype, *header.get_slope_inter())
    return VolumeScan(voxels.reshape((*shape, 1, 1)[:3], order="F"), header.get_best_affine())


def _read_voxels(
    file: io.BufferedIOBase, count: int, dtype: np.dtype, slope: float | None, intercept: float
) -> np.ndarray:
    """A block at a time, so that the stored values are never all in memory beside the result."""
    voxels = np.empty(count, np.float32)
    for start in range(0, count, _BLOCK_VOXELS):
        block = voxels[start : start + _BLOCK_VOXELS]
        if len(stored := file.read(block.size * dtype.itemsize)) < block.size * dtype.itemsize:
            raise BadImageError("the file holds fewer voxels than its header declares")
        block[:] = np.frombuffer(stored, dtype)
        if slope is not None and (slope, intercept) != (1, 0):
            block[:] = block * slope + intercept
    # Asking for more than is due makes gzip reach its checksum.
    if len(file.read(_MAX_PADDING_BYTES + 1)) > _MAX_PADDING_BYTES:
        raise BadImageError("the file holds more voxels than its header declares")
    return voxels


def _opened(content: bytes) -> io.BufferedIOBase:
    file = io.BytesIO(content)
    return gzip.GzipFile(fileobj=file) if content.startswith(_GZIP_SIGNATURE) else file


def _first_bytes(content: bytes, count: int) -> bytes:
    with _opened(content) as file:
        return file.read(count)


def _header_block(content: bytes) -> bytes:
    return _first_bytes(content, _HEADER_SIZES.get(_first_bytes(content, 4), 0))


def _header(content: bytes) -> Any:
    """Without its extensions, which nibabel's own loading would read however large."""
    import nibabel

    block = _header_block(content)
    versions = (nibabel.Nifti2Header, nibabel.Nifti1Header)
    version = next((v for v in versions if v.may_contain_header(block)), nibabel.AnalyzeHeader)
    header = version(block, check=False)
    header.check_fix(_SILENT)
    return header


def _shape(header: Any) -> tuple[int, ...]:
    shape = tuple(header.get_data_shape())
    return shape[:3] + tuple(side for side in shape[3:] if side != 1)

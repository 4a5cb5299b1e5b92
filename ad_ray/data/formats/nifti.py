"""NIfTI-1, NIfTI-2 and Analyze: single files and pairs, plain or gzipped."""

import logging
from typing import Any

from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.formats.raw_voxels import (
    first_bytes,
    read_voxels,
    require_one_volume,
    without_single_axes,
)
from ad_ray.data.scans import VolumeScan
from ad_ray.errors import BadImageError, TooLargeError, UnsupportedFormatError

_FIRST_BYTES, _SECOND_BYTES = 348, 540  # The header of each version, which starts with its size.
_HEADER_SIZES = {
    size.to_bytes(4, order): size
    for size in (_FIRST_BYTES, _SECOND_BYTES)
    for order in ("little", "big")
}
_MAX_EXTENSION_BYTES = 2**24
_MAX_PADDING_BYTES = 4096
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
    if offset < 0:
        raise BadImageError("the header declares an impossible size")
    require_one_volume(shape)
    if offset > _MAX_EXTENSION_BYTES:
        raise TooLargeError(f"the header is larger than {_MAX_EXTENSION_BYTES >> 20} MiB")
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        label = header.get_value_label("datatype")
        raise UnsupportedFormatError(f"the voxels are {label}, not grey values of up to 64 bits")
    if image is None:
        image, offset = content, max(offset, header.single_vox_offset)

    slope, intercept = header.get_slope_inter()
    scaling = (1, 0) if slope is None else (slope, intercept or 0)
    voxels = read_voxels(image, offset, shape, dtype, scaling, _MAX_PADDING_BYTES)
    return VolumeScan(voxels, header.get_best_affine())


def _header_block(content: bytes) -> bytes:
    return first_bytes(content, _HEADER_SIZES.get(first_bytes(content, 4), 0))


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
    return without_single_axes(tuple(header.get_data_shape()))

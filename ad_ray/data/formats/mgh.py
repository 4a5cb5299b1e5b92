"""FreeSurfer's volumes: .mgh, and .mgz, which is the same gzipped."""

import struct
from typing import Any

from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.formats.raw_voxels import (
    first_bytes,
    read_voxels,
    require_one_volume,
    without_single_axes,
)
from ad_ray.data.scans import VolumeScan

_START = struct.Struct(">6i")  # The version, four sides and the voxels' type.
_TYPES = (0, 1, 3, 4, 10)
_HEADER_BYTES = 90
_MAX_FOOTER_BYTES = 2**24  # It holds the commands that made the file, and colour tables.
_NO_ORIENTATION = "its header gives no orientation, so it is taken as FreeSurfer's coronal order"
_CORONAL = [[-1, 0, 0], [0, 0, -1], [0, 1, 0]]


def is_mgh(content: bytes) -> bool:
    """Tell from its first numbers whether a file is in this format, which has no signature."""
    if len(start := first_bytes(content, _START.size)) < _START.size:
        return False
    version, *sides, kind = _START.unpack(start)
    return version == 1 and kind in _TYPES and min(sides) > 0 and min(sides[:3]) < 2**16


def peek(content: bytes) -> FileInfo:
    """Read the header alone."""
    header, note = _header(content)
    return FileInfo("mgh", without_single_axes(header.get_data_shape()), note=note)


def read(content: bytes) -> VolumeScan:
    """Read one file."""
    header = _header(content)[0]
    require_one_volume(shape := without_single_axes(header.get_data_shape()))
    dtype, offset = header.get_data_dtype(), header.get_data_offset()
    voxels = read_voxels(content, offset, shape, dtype, (1, 0), _MAX_FOOTER_BYTES)
    return VolumeScan(voxels, header.get_affine().astype(float))


def _header(content: bytes) -> tuple[Any, str]:
    """And what had to be assumed."""
    from nibabel.freesurfer.mghformat import MGHHeader

    block = first_bytes(content, _HEADER_BYTES)
    header = MGHHeader(block, check=False)
    if struct.unpack_from(">h", block, 28)[0] > 0:
        return header, ""
    header["Mdc"], header["delta"] = _CORONAL, 1  # nibabel would reverse the last two axes.
    return header, _NO_ORIENTATION

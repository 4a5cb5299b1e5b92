"""One DICOM frame as lossless JPEG, 12-bit JPEG or JPEG-LS."""

import struct

import imagecodecs
import numpy as np

from ad_ray.errors import BadImageError

_START, _END = b"\xff\xd8", b"\xff\xd9"
_SEQUENTIAL_OR_LOSSLESS, _JPEG_LS = (0xC0, 0xC1, 0xC3), 0xF7
_OTHER_FRAME_MARKERS = {*range(0xC2, 0xD0), 0xDA} - {0xC3, 0xC4, 0xCC}
_MOST_SEGMENTS = 1000
_PROBE = b"\x55" * 16


def decode(frame: bytes, shape: tuple[int, ...]) -> np.ndarray:
    """Return the stored values, as unsigned integers of this shape. Raises BadImageError."""
    marker, declared = _frame_header(frame)
    if declared != (*shape, 1):  # A decoder would allocate whatever the frame declares.
        raise BadImageError("the compressed pixels do not match the DICOM header's size")
    if marker == _JPEG_LS:
        return imagecodecs.jpegls_decode(frame)
    # libjpeg makes up missing bytes without a word. Only then do more bytes change the image.
    coded = frame.rpartition(_END)[0]
    pixels = imagecodecs.jpeg8_decode(frame)
    if not coded or not np.array_equal(pixels, imagecodecs.jpeg8_decode(coded + _PROBE + _END)):
        raise BadImageError("the file is damaged (part of its compressed pixels is missing)")
    return pixels


def _frame_header(frame: bytes) -> tuple[int, tuple[int, ...]]:
    """The marker that names the compression, and the rows, columns and components."""
    at = len(_START)
    for _ in range(_MOST_SEGMENTS * frame.startswith(_START)):
        lead, marker, length = struct.unpack_from(">BBH", frame, at)
        if lead != 0xFF or marker in _OTHER_FRAME_MARKERS:
            break
        if marker in (*_SEQUENTIAL_OR_LOSSLESS, _JPEG_LS):
            return marker, struct.unpack_from(">HHB", frame, at + 5)
        at += 1 if marker == 0xFF else 2 + length  # 0xFF may pad a marker.
    raise BadImageError("the file is damaged (its pixels are not in the compression that it names)")

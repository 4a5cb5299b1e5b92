"""One DICOM file's tags and pixels, within limits that pydicom does not set."""

import io
import zlib

import numpy as np
import simplejpeg
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import generate_frames
from pydicom.filereader import read_dataset
from pydicom.pixels import get_decoder

from ad_ray.data.formats import deep_jpeg
from ad_ray.errors import BadImageError, TooLargeError, UnsupportedFormatError

_PREAMBLE_BYTES = 132
_MAX_HEADER_BYTES = 2**23
_MAX_READS, _MAX_ITEMS = 500_000, 100_000
_ITEM_TAGS = (b"\xfe\xff\x00\xe0", b"\xff\xfe\xe0\x00")  # In either byte order.
_TOO_MANY_TAGS = "the DICOM header has too many tags"
_FIRST_PIXEL_TAG, _LAST_PIXEL_TAG = 0x7FE00008, 0x7FE00010
_READ_BY_PILLOW = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEG2000Lossless, uid.JPEG2000)
_DEEP_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_HOW_TO_CONVERT = "convert it with dcm2niix or gdcmconv --raw"


class _LimitedReads(io.BytesIO):
    """Millions of empty tags fit in a small file, and would keep pydicom busy for minutes."""

    reads = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self.reads += 1
        if self.reads > _MAX_READS:
            raise TooLargeError(_TOO_MANY_TAGS)
        return super().read(size)


def _read_meta(content: bytes) -> tuple[Dataset, int]:
    """The tags that say how the rest is encoded, and where the rest starts."""
    file = _LimitedReads(content)
    file.seek(_PREAMBLE_BYTES)
    return read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2), file.tell()


def holds_no_image(content: bytes) -> bool:
    """Tell whether a file is a report, an index, raw data or the like, however large."""
    kind = uid.UID(_read_meta(content)[0].get("MediaStorageSOPClassUID") or "")
    if kind.keyword:  # The standard names it.
        return "Image Storage" not in kind.name
    return bool(kind) and not read_tags(content).get("Rows")


def read_tags(content: bytes, pixel_bytes: int = 0) -> Dataset:
    """Parse the header, and also the pixel data if `pixel_bytes` gives room for it."""
    meta, start = _read_meta(content)
    syntax = meta.TransferSyntaxUID
    if not syntax.is_transfer_syntax:
        raise UnsupportedFormatError(f"the DICOM encoding is a private one; {_HOW_TO_CONVERT}")
    # In proportion to the file, so that many small deflated files cost no more than a large one.
    limit = min(_MAX_HEADER_BYTES, 2**16 + 4 * len(content)) + pixel_bytes
    body = memoryview(content)[start:]
    if syntax.is_deflated:  # dcmread would inflate all of it.
        file = _LimitedReads(zlib.decompressobj(-zlib.MAX_WBITS).decompress(body, limit))
    else:
        file = _LimitedReads(body[:limit])
    end = _LAST_PIXEL_TAG + 1 if pixel_bytes else _FIRST_PIXEL_TAG
    tags = read_dataset(
        file, syntax.is_implicit_VR, syntax.is_little_endian, stop_when=lambda tag, *_: tag >= end
    )
    if file.tell() >= limit:
        raise TooLargeError("the DICOM file holds far more data than its image needs")
    # Most sequences are parsed later, on use, where reads are not counted.
    if not pixel_bytes and sum(map(file.getvalue()[: file.tell()].count, _ITEM_TAGS)) > _MAX_ITEMS:
        raise TooLargeError(_TOO_MANY_TAGS)
    tags.file_meta = FileMetaDataset(meta)
    return tags


def shape_of(tags: Dataset) -> tuple[int, int, int]:
    """Return the numbers of frames, rows and columns."""
    if not (tags.get("Rows") and tags.get("Columns")):
        raise UnsupportedFormatError("the DICOM file holds no image")
    return max(1, int(tags.get("NumberOfFrames") or 1)), int(tags.Rows), int(tags.Columns)


def read_frames(content: bytes, shape: tuple[int, int, int]) -> np.ndarray:
    """Decode the stored values, as an array of `shape`, which must be within the limits."""
    frames, rows, columns = shape
    tags = read_tags(content, 4 * frames * rows * columns)
    if tags.get("PhotometricInterpretation") not in ("MONOCHROME1", "MONOCHROME2"):
        raise UnsupportedFormatError("the DICOM image is in colour, not grey")
    if tags.SamplesPerPixel != 1 or tags.BitsAllocated > 32 or shape_of(tags) != shape:
        raise BadImageError("the DICOM header contradicts itself")
    syntax = tags.file_meta.TransferSyntaxUID
    tags.pop("ExtendedOffsetTable", None)  # The decoder must find the frames that are checked here.
    if syntax in _DEEP_JPEG or (syntax == uid.JPEGExtended12Bit and tags.BitsStored > 8):
        return _read_deep_jpeg(tags, shape)
    if syntax.is_compressed:
        _require_safe_to_expand(tags, shape)
    decoder = get_decoder(syntax)
    # Named, so that another installed plugin cannot change the pixels.
    plugin = "pillow" if syntax in _READ_BY_PILLOW else "pydicom" if syntax.is_compressed else ""
    return decoder.as_array(tags, decoding_plugin=plugin)[0].reshape(shape)


def _read_deep_jpeg(tags: Dataset, shape: tuple[int, int, int]) -> np.ndarray:
    """pydicom's own plugins for these are under the GPL, or fill in missing bytes."""
    frames = generate_frames(tags.PixelData, number_of_frames=shape[0])
    pixels = np.empty(shape, np.uint16)
    for plane, frame in zip(pixels, frames, strict=True):
        plane[:] = deep_jpeg.decode(frame, plane.shape)
    # Shifting out the unused bits also extends a negative value's sign.
    unused = max(0, 16 - tags.BitsStored)
    pixels <<= unused
    stored = pixels.view(np.int16) if tags.PixelRepresentation else pixels
    stored >>= unused
    return stored


def _require_safe_to_expand(tags: Dataset, shape: tuple[int, int, int]) -> None:
    """Decoders trust the size in each compressed frame, and the frames' count, not the header."""
    frames, rows, columns = shape
    syntax = tags.file_meta.TransferSyntaxUID
    if syntax not in (*_READ_BY_PILLOW, uid.RLELossless):
        raise UnsupportedFormatError(
            f"the DICOM compression ({syntax.name}) needs another library, such as GDCM; "
            + _HOW_TO_CONVERT
        )
    for count, frame in enumerate(generate_frames(tags.PixelData, number_of_frames=frames), 1):
        if syntax == uid.RLELossless:
            fits = len(frame) <= 64 + 2 * rows * columns * tags.BitsAllocated // 8
        else:
            image = Image.open(io.BytesIO(frame), formats=["JPEG", "JPEG2000"])
            fits = image.size == (columns, rows)
            if fits and image.format == "JPEG":  # Pillow would fill in missing bytes.
                simplejpeg.decode_jpeg(frame, colorspace="GRAY", strict=True)
        if not fits or count > frames:
            raise BadImageError("the compressed pixels do not match the DICOM header's size")

"""Decode a JPEG, PNG or TIFF to one grey slice."""

import io
from contextlib import suppress

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.formats.grey_levels import Exposure, exposure_of, to_eight_bits
from ad_ray.data.limits import refusing_damage, require_few_pixels, require_usable_size
from ad_ray.errors import BadImageError, UnsupportedFormatError

_JPEG_SIGNATURE = b"\xff\xd8\xff"
_TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
PICTURE_SIGNATURES = (_JPEG_SIGNATURE, b"\x89PNG", *_TIFF_SIGNATURES)
_JPEG_TAGS = b"Exif\0\0", b"tiff:Orientation"
_JPEG_HEADER_BYTES = 2**21

# EXIF orientation: whether to mirror first, then the quarter turns anticlockwise.
_UPRIGHT = {
    2: (True, 0),
    3: (False, 2),
    4: (True, 2),
    5: (True, 1),
    6: (False, 3),
    7: (True, 3),
    8: (False, 1),
}


def peek(content: bytes) -> FileInfo:
    """Read the header alone."""
    if content.startswith(_JPEG_SIGNATURE):
        return FileInfo("picture", _jpeg_shape(content))
    with refusing_damage():
        image = _open(content)
        return FileInfo(
            "picture", image.size[::-1], tile_pixels=_tile_pixels(image), is_deep=_is_deep(image)
        )


def _jpeg_shape(content: bytes) -> tuple[int, int]:
    """Several times as fast as Pillow."""
    return simplejpeg.decode_jpeg_header(content)[:2]


def _tile_pixels(image: Image.Image) -> int:
    """A TIFF's tile is decoded whole, and may dwarf the image."""
    tags = getattr(image, "tag_v2", {})
    return int(tags.get(ExifTags.Base.TileWidth, 0) * tags.get(ExifTags.Base.TileLength, 0))


@refusing_damage()
def decode(content: bytes, gain: float = 0) -> np.ndarray:
    """Decode a picture to upright uint8 (height, width). Raises BadImageError.

    Args:
        gain: What to multiply by, if it has more than 8 bits. By default it sets its own.
    """
    # Pillow reads a JPEG's header in half the time of decoding it, and is needed only for its tags.
    is_plain = content.startswith(_JPEG_SIGNATURE) and not any(t in content for t in _JPEG_TAGS)
    pixels = _jpeg_pixels(content) if is_plain else _upright_pixels(content)
    if pixels.dtype != np.uint8:
        pixels = to_eight_bits(pixels, gain)
    if pixels.min() == pixels.max():
        raise BadImageError("the image is blank")
    return pixels


def exposure(content: bytes) -> Exposure | None:
    """Measure a picture of more than 8 bits. Any other file, or a damaged one, gives None."""
    with suppress(BadImageError), refusing_damage():
        if content.startswith(PICTURE_SIGNATURES) and peek(content).is_deep:
            return exposure_of(_upright_pixels(content))
    return None


def _jpeg_pixels(content: bytes) -> np.ndarray:
    """Pillow and OpenCV fill in a JPEG's missing bytes without a word."""
    require_usable_size(*_jpeg_shape(content))
    return simplejpeg.decode_jpeg(content, colorspace="GRAY", strict=True)[..., 0]


def _upright_pixels(content: bytes) -> np.ndarray:
    image = _open(content)
    require_usable_size(*image.size)
    if image.format == "PNG":
        _open(content).verify()  # Loading alone skips the pixel data's checksums.
        pixels = _grey_pixels(image)
    elif isinstance(image, TiffImageFile):
        _require_one_page(image)
        pixels = _grey_pixels(image)
    else:
        pixels = _jpeg_pixels(content)
    # Pillow turns a TIFF as it loads, and drops the tag.
    mirror, turns = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1), (False, 0))
    pixels = pixels[:, ::-1] if mirror else pixels
    turned = np.rot90(pixels, turns)
    return np.ascontiguousarray(turned)


def _open(content: bytes) -> Image.Image:
    """Reads the header only, so that a huge image is refused before it takes memory."""
    if content.startswith(_JPEG_SIGNATURE):  # Pillow steps through padding a byte at a time.
        content = content[:_JPEG_HEADER_BYTES]
    try:
        return Image.open(io.BytesIO(content), formats=["JPEG", "PNG", "TIFF"])
    except UnidentifiedImageError as error:
        raise UnsupportedFormatError("the file is not a readable JPEG, PNG or TIFF") from error


def _require_one_page(image: TiffImageFile) -> None:
    if image.is_animated:
        raise UnsupportedFormatError(
            "the TIFF has several pages and no orientation; save it as NIfTI, or one file a slice"
        )
    require_few_pixels(_tile_pixels(image))


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _grey_pixels(image: Image.Image) -> np.ndarray:
    if _is_deep(image):
        values = np.asarray(image)
        # Pillow inverts a white-is-zero file only up to 8 bits.
        if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
            return np.nanmax(values) - values
        return values
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return np.asarray(image.convert("L"))

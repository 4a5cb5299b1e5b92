"""Decode a JPEG, PNG or TIFF to one grey slice."""

import io

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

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


def picture_shape(content: bytes) -> tuple[int, int]:
    """Read the stored height and width from the header."""
    if content.startswith(_JPEG_SIGNATURE):  # Several times as fast as Pillow.
        return simplejpeg.decode_jpeg_header(content)[:2]
    with refusing_damage():
        return _open(content).size[::-1]


def tile_pixels(content: bytes) -> int:
    """Count the pixels of a TIFF's tile, which is decoded whole and may dwarf the image."""
    if not content.startswith(_TIFF_SIGNATURES):
        return 0
    with refusing_damage():
        return _tile_pixels(_open(content))


def _tile_pixels(image: Image.Image) -> int:
    tags = getattr(image, "tag_v2", {})
    return int(tags.get(ExifTags.Base.TileWidth, 0) * tags.get(ExifTags.Base.TileLength, 0))


@refusing_damage()
def decode(content: bytes) -> np.ndarray:
    """Decode a picture to upright uint8 (height, width). Raises BadImageError."""
    # Pillow reads a JPEG's header in half the time of decoding it, and is needed only for its tags.
    is_plain = content.startswith(_JPEG_SIGNATURE) and not any(t in content for t in _JPEG_TAGS)
    pixels = _jpeg_pixels(content) if is_plain else _upright_pixels(content)
    if pixels.min() == pixels.max():
        raise BadImageError("the image is blank")
    return pixels


def _jpeg_pixels(content: bytes) -> np.ndarray:
    """Pillow and OpenCV fill in a JPEG's missing bytes without a word."""
    require_usable_size(*picture_shape(content))
    return simplejpeg.decode_jpeg(content, colorspace="GRAY", strict=True)[..., 0]


def _upright_pixels(content: bytes) -> np.ndarray:
    image = _open(content)
    require_usable_size(*image.size)
    if image.format == "PNG":
        _open(content).verify()  # Loading alone skips the pixel data's checksums.
        pixels = _grey_pixels(image)
    elif isinstance(image, TiffImageFile):
        pixels = _tiff_pixels(image)
    else:
        pixels = _jpeg_pixels(content)
    # Pillow turns a TIFF as it loads, and drops the tag.
    mirror, turns = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1), (False, 0))
    return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if mirror else pixels, turns))


def _open(content: bytes) -> Image.Image:
    """Reads the header only, so that a huge image is refused before it takes memory."""
    if content.startswith(_JPEG_SIGNATURE):  # Pillow steps through padding a byte at a time.
        content = content[:_JPEG_HEADER_BYTES]
    try:
        return Image.open(io.BytesIO(content), formats=["JPEG", "PNG", "TIFF"])
    except UnidentifiedImageError as error:
        raise UnsupportedFormatError("the file is not a readable JPEG, PNG or TIFF") from error


def _tiff_pixels(image: TiffImageFile) -> np.ndarray:
    if image.is_animated:
        raise UnsupportedFormatError(
            "the TIFF has several pages and no orientation; save it as NIfTI, or one file a slice"
        )
    require_few_pixels(_tile_pixels(image))
    pixels = _grey_pixels(image)
    # Pillow inverts a white-is-zero file only up to 8 bits.
    inverted = _is_deep(image) and image.tag_v2.get(ExifTags.Base.PhotometricInterpretation) == 0
    return 255 - pixels if inverted else pixels


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _grey_pixels(image: Image.Image) -> np.ndarray:
    if _is_deep(image):
        return _to_eight_bits(np.asarray(image))
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return np.asarray(image.convert("L"))


def _to_eight_bits(deep: np.ndarray) -> np.ndarray:
    values = deep.astype(np.float64)  # The one copy; the rest is done in place.
    if deep.dtype.kind == "f" or deep.min() < 0:
        fill_gaps(values)
        values -= values.min()
        full_scale = values.max() or 1
    else:
        # Scanners keep 10 or 12 bits in 16: scale by the bits in use, not by the container.
        full_scale = 2 ** max(8, int(deep.max()).bit_length()) - 1
    values *= 255 / full_scale
    return np.rint(values, out=values).astype(np.uint8)


def fill_gaps(values: np.ndarray) -> None:
    """Replace NaN and infinities, in place, by zero or by the lowest value if that is lower."""
    if not (finite := np.isfinite(values)).all():
        background = values.min(where=finite, initial=0)
        np.copyto(values, background, where=np.logical_not(finite, out=finite))

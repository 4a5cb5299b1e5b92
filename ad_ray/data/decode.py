"""File bytes to one grey uint8 slice, or a refusal. Training and serving both call this."""

import io
import warnings
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from ad_ray.errors import BadImageError, TooLargeError, UnsupportedFormatError
from ad_ray.storage import Location, read_within

MAX_FILE_BYTES = 32 * 2**20
MAX_PIXELS = 4096 * 4096
MIN_SIDE = 16
_JPEG_HEADER_BYTES = 2**21
_TOO_MANY_PIXELS = f"the image has more than {MAX_PIXELS:,} pixels"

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


def read_scan(path: Location) -> bytes:
    try:
        if isinstance(path, Path) and not path.is_file():
            raise BadImageError("there is no such file")
        if (content := read_within(path, MAX_FILE_BYTES)) is None:
            raise TooLargeError(f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")
    except OSError as error:
        raise BadImageError(f"the file cannot be read ({error.strerror})") from error
    return content


def decode(content: bytes) -> np.ndarray:
    if not content:
        raise BadImageError("the file is empty")
    try:
        image = _open(content)
        if image.format == "PNG":
            _open(content).verify()  # Loading alone skips the pixel data's checksums.
            pixels = _png_pixels(image)
        else:
            # Pillow and OpenCV fill in a JPEG's missing bytes without a word.
            pixels = simplejpeg.decode_jpeg(content, colorspace="GRAY", strict=True)[..., 0]
        mirror, turns = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1), (False, 0))
    except UnidentifiedImageError as error:
        raise UnsupportedFormatError("the file is not a readable JPEG or PNG") from error
    except Image.DecompressionBombError as error:
        raise TooLargeError(_TOO_MANY_PIXELS) from error
    except (OSError, ValueError, SyntaxError, IndexError) as error:
        raise BadImageError(f"the file is damaged ({error})") from error
    if pixels.min() == pixels.max():
        raise BadImageError("the image is blank")
    return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if mirror else pixels, turns))


def _open(content: bytes) -> Image.Image:
    """Reads the header only, so that a huge image is refused before it takes memory."""
    if content.startswith(b"\xff\xd8"):  # Pillow steps through a JPEG's padding a byte at a time.
        content = content[:_JPEG_HEADER_BYTES]
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(io.BytesIO(content), formats=["JPEG", "PNG"])
    if image.width * image.height > MAX_PIXELS:
        raise TooLargeError(_TOO_MANY_PIXELS)
    if min(image.size) < MIN_SIDE:
        raise BadImageError(f"the image is smaller than {MIN_SIDE}×{MIN_SIDE} pixels")
    return image


def _png_pixels(image: Image.Image) -> np.ndarray:
    if image.mode == "I;16":
        # Scanners keep 10 or 12 bits in 16: scale by the bits in use, not by the container.
        deep = np.asarray(image)
        full_scale = 2 ** max(8, int(deep.max()).bit_length()) - 1
        return np.rint(deep * (255 / full_scale)).astype(np.uint8)
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return np.asarray(image.convert("L"))

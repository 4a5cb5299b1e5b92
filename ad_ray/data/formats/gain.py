"""One gain for a subject's pictures of more than 8 bits, for callers that pass on bytes."""

import io
from collections.abc import Sequence
from contextlib import suppress

from PIL import Image

from ad_ray.data.formats.grey_levels import shared_gain
from ad_ray.data.formats.picture import decode, exposure
from ad_ray.errors import BadImageError


def with_one_gain(contents: Sequence[bytes]) -> list[bytes]:
    """Turn a subject's deep pictures into 8-bit PNGs with one gain. Other files are unchanged."""
    exposures = list(map(exposure, contents))
    gain = shared_gain([one for one in exposures if one])
    pairs = zip(contents, exposures, strict=True)
    return [with_gain(content, gain) if is_deep else content for content, is_deep in pairs]


def with_gain(content: bytes, gain: float) -> bytes:
    """Save a picture as an 8-bit PNG. One that cannot be is left for its reader to refuse."""
    with suppress(BadImageError):
        Image.fromarray(decode(content, gain)).save(file := io.BytesIO(), "PNG", compress_level=1)
        return file.getvalue()
    return content

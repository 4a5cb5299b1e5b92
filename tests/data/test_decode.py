import struct
import warnings
import zlib

import numpy as np
import pytest
from helpers import encode
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from ad_ray.data.formats.picture import decode
from ad_ray.data.formats.reading import decode_scan
from ad_ray.data.limits import MAX_FILE_BYTES, MAX_VOLUME_BYTES, read_file, refusing_damage
from ad_ray.data.phantoms import phantom_head
from ad_ray.errors import BadImageError, TooLargeError, UnsupportedFormatError

SLICE = phantom_head("NonDemented", 1, np.random.default_rng(0))[0]
JPEG, PNG = encode(SLICE, "JPEG", quality=95), encode(SLICE)
TIFF = encode(SLICE.astype(np.uint16), "TIFF")


@pytest.mark.parametrize(
    "copy",
    [
        *(Image.fromarray(SLICE).convert(mode) for mode in ("L", "RGB", "RGBA", "LA", "P")),
        SLICE.astype(np.uint16) * 257,
        np.rint(SLICE * (4095 / 255)).astype(np.uint16),
        SLICE.astype(np.uint16),
    ],
    ids=["grey", "rgb", "rgba", "grey-alpha", "palette", "16-bit", "12-in-16", "8-in-16"],
)
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_lossless_copies_give_the_same_pixels(copy, kind):
    np.testing.assert_array_equal(decode(encode(copy, kind)), SLICE)


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (SLICE.astype(">u2"), {}),
        (SLICE.astype(np.int32), {"compression": "tiff_lzw"}),
        (SLICE, {"big_tiff": True}),
        (65535 - SLICE.astype(np.uint16) * 257, {"tiffinfo": {262: 0}}),
    ],
    ids=["big-endian", "32-bit-lzw", "bigtiff", "white-is-zero"],
)
def test_tiff_flavours(pixels, options):
    np.testing.assert_array_equal(decode(encode(pixels, "TIFF", **options)), SLICE)


@pytest.mark.parametrize(("scale", "shift"), [(1 / 255, 0), (0.02, -2), (1000, 0)])
def test_a_float_tiff_is_stretched_to_the_full_range(scale, shift):
    pixels = SLICE.astype(np.float32) * scale + shift
    pixels[0, 0] = np.nan
    stretched = SLICE * (255 / SLICE.max())
    np.testing.assert_allclose(decode(encode(pixels, "TIFF")), stretched, atol=0.51)


def test_a_tiff_of_several_pages_is_refused():
    content = encode(SLICE, "TIFF", save_all=True, append_images=[Image.fromarray(SLICE)])
    with pytest.raises(UnsupportedFormatError, match="several pages"):
        decode(content)


@pytest.mark.parametrize(
    ("name", "limit"), [("a.JPG", MAX_FILE_BYTES), ("a.nii.gz", MAX_VOLUME_BYTES)]
)
def test_the_limit_on_a_file_follows_its_suffix(tmp_path, name, limit):
    with (tmp_path / name).open("wb") as file:
        file.truncate(limit + 1)
    with pytest.raises(TooLargeError, match=f"{limit >> 20} MiB"):
        read_file(tmp_path / name)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg_flavours(mode, progressive):
    image = Image.fromarray(SLICE).convert(mode)
    pixels = decode(encode(image, "JPEG", quality=98, progressive=progressive))
    assert np.abs(pixels.astype(int) - SLICE).mean() < 1


def test_a_transparent_background_is_black():
    clear = SLICE == 0
    pixels = np.dstack([np.where(clear, 255, SLICE), np.where(clear, 0, 255)]).astype(np.uint8)
    np.testing.assert_array_equal(decode(encode(pixels)), SLICE)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_exif_orientation_is_applied_as_viewers_do(orientation, kind):
    image = Image.fromarray(SLICE)
    image.getexif()[0x0112] = orientation
    content = encode(image, kind, exif=image.getexif())
    np.testing.assert_array_equal(decode(content), np.asarray(ImageOps.exif_transpose(image)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (JPEG[:1500], "damaged"),
        (JPEG[:1500] + JPEG[2200:], "damaged"),
        (PNG[:1500], "damaged"),
        (PNG[:900] + bytes([PNG[900] ^ 1]) + PNG[901:], "damaged"),
        (TIFF[:1500], "damaged"),
        (encode(SLICE * 0), "blank"),
        (encode(SLICE[50:54]), "smaller"),
    ],
    ids=["empty", "cut", "hole", "cut-png", "flipped-bit", "cut-tiff", "blank", "tiny"],
)
def test_bad_files_are_refused(content, cause):
    with pytest.raises(BadImageError, match=cause):
        decode_scan([content])


def test_other_formats_are_refused():
    with pytest.raises(UnsupportedFormatError):
        decode(encode(SLICE, "GIF"))


@pytest.mark.parametrize("side", [5000, 12_000, 30_000])
def test_a_huge_image_is_refused_from_its_header(side):
    header = b"IHDR" + struct.pack(">II", side, side) + PNG[24:29]
    with pytest.raises(TooLargeError):
        decode(PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:])


@given(
    st.sampled_from([JPEG, PNG, TIFF]),
    st.integers(0, 700),
    st.binary(max_size=6),
    st.integers(0, 6),
)
def test_any_damage_gives_pixels_or_a_refusal(content, position, inserted, removed):
    try:
        pixels = decode(content[:position] + inserted + content[position + removed :])
    except BadImageError:
        return
    assert pixels.dtype == np.uint8 and pixels.ndim == 2


def test_decoders_that_overlap_leave_the_warning_filters_as_they_were():
    before, first, second = list(warnings.filters), refusing_damage(), refusing_damage()
    for block in (first, second):
        block.__enter__()
    assert warnings.filters != before
    for block in (first, second):  # As two threads may: the first to enter leaves first.
        block.__exit__(None, None, None)
    assert warnings.filters == before

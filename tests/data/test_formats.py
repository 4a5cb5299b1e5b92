"""Each way that people save a scan gives the slices of the plain file."""

import hashlib
import json
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from archive_helpers import write
from helpers import encode
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate
from scipy import ndimage
from volume_helpers import dicom_bytes, dicom_slices, mgh_bytes, nifti_bytes, phantom_volume

from ad_ray.data.formats.gain import with_one_gain
from ad_ray.data.formats.picture import decode
from ad_ray.data.formats.reading import decode_scan, peek
from ad_ray.data.inventory import load_scan
from ad_ray.data.source import hash_table, read_source
from ad_ray.errors import BadImageError, TooLargeError, UserError
from ad_ray.prediction.scans import find_scans, sharing_one_gain
from ad_ray.preprocessing.slicing import decode_slices
from ad_ray.runs.run_folder import RunFolder

FULL = phantom_volume("MildDemented", np.random.default_rng(0))
HEAD = FULL[::3, ::3, ::3]


def slices_of(*contents):
    return np.array(decode_slices(contents), int)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.float32])
@pytest.mark.parametrize("gzip", [False, True])
def test_mgh_gives_niftis_slices(dtype, gzip):
    content = mgh_bytes(HEAD.astype(dtype), gzip=gzip)
    np.testing.assert_array_equal(slices_of(content), slices_of(nifti_bytes(HEAD)))


def test_mgh_without_an_orientation_is_coronal_and_noted():
    content = mgh_bytes(HEAD, gzip=False)
    content = content[:28] + bytes(62) + content[90:]
    np.testing.assert_array_equal(slices_of(content), slices_of(nifti_bytes(HEAD)))
    assert "no orientation" in peek(content).note


def test_mgh_is_refused_if_it_declares_too_much_or_holds_too_little():
    content = mgh_bytes(HEAD, gzip=False)
    with pytest.raises(TooLargeError):
        decode_scan([content[:4] + struct.pack(">3i", *[2000] * 3) + content[16:]])
    with pytest.raises(BadImageError, match="fewer voxels"):
        decode_scan([content[:-1000]])


ENCODERS = {
    uid.JPEGLosslessSV1: lambda one: imagecodecs.jpeg8_encode(one, lossless=True, bitspersample=12),
    uid.JPEGLossless: lambda one: imagecodecs.jpeg8_encode(
        one, lossless=True, bitspersample=16, predictor=6
    ),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
}
STORED = np.random.default_rng(0).integers(-2048, 2048, (24, 20)).astype(np.int16)


def compressed(syntax, signed=False, change=bytes):
    """One slice of 12 bits. Signed or not, its values are those of STORED."""
    tags = dicom_slices(STORED.T[..., None])[0]
    pixels = (STORED if signed else STORED + 2048).view(np.uint16) & 0xFFF
    tags.BitsStored, tags.HighBit, tags.PixelRepresentation = 12, 11, int(signed)
    tags.RescaleIntercept = 0 if signed else -2048
    tags.PixelData = encapsulate([change(ENCODERS[syntax](pixels))])
    tags.file_meta.TransferSyntaxUID = syntax
    return dicom_bytes(tags)


@pytest.mark.parametrize("syntax", ENCODERS)
@pytest.mark.parametrize("signed", [False, True])
def test_lossless_jpeg_gives_every_value(syntax, signed):
    np.testing.assert_array_equal(decode_scan([compressed(syntax, signed)]).voxels[0], STORED)


@pytest.mark.parametrize("syntax", ENCODERS)
@pytest.mark.parametrize("lost", [slice(-100, None), slice(-100, -2), slice(300, 400)])
def test_lossless_jpeg_with_bytes_missing_is_refused(syntax, lost):
    def without(frame):
        del (kept := bytearray(frame))[lost]
        return bytes(kept)

    with pytest.raises(BadImageError, match="damaged"):
        decode_scan([compressed(syntax, change=without)])


@pytest.mark.parametrize("syntax", ENCODERS)
def test_a_frame_cannot_declare_its_own_size(syntax):
    def enlarged(frame):
        return frame.replace(struct.pack(">2H", *STORED.shape), b"\xf0\x00" * 2, 1)

    with pytest.raises(BadImageError, match="do not match"):
        decode_scan([compressed(syntax, change=enlarged)])


def test_files_that_other_programs_compressed():
    def voxels(name):
        return decode_scan([Path(get_testdata_file(name, download=False)).read_bytes()]).voxels

    plain = pydicom.dcmread(get_testdata_file("MR_small.dcm", download=False)).pixel_array
    np.testing.assert_array_equal(voxels("MR_small_jpeg_ls_lossless.dcm")[0], plain)
    # One image, as 12-bit JPEG and as JPEG 2000, both lossy.
    both = voxels("JPGExtended.dcm").ravel(), voxels("JPEG2000.dcm").ravel()
    assert np.corrcoef(*both)[0, 1] > 0.9


@settings(max_examples=80)
@given(
    st.sampled_from([mgh_bytes(HEAD, gzip=False), mgh_bytes(HEAD), *map(compressed, ENCODERS)]),
    st.lists(st.tuples(st.integers(0, 1200), st.integers(0, 255)), min_size=1, max_size=6),
    st.none() | st.integers(0, 2000),
)
def test_any_damage_gives_slices_or_a_refusal(content, changes, end):
    damaged = bytearray(content)
    for position, value in changes:
        damaged[position % len(damaged)] = value
    peek(content := bytes(damaged[:end]))
    try:
        slices = decode_slices([content])
    except BadImageError:
        return
    assert all(one.dtype == np.uint8 and np.ptp(one) for one in slices)


BRAIN = FULL[::2, ::2, ::2].astype(np.float32)
INSIDE = BRAIN > 0
Z_SCORES = (BRAIN - BRAIN[INSIDE].mean()) / BRAIN[INSIDE].std()


@pytest.mark.parametrize(
    "voxels",
    [
        Z_SCORES,
        np.where(INSIDE, Z_SCORES, 0),
        np.where(INSIDE, Z_SCORES, np.nan),
        np.where(INSIDE, Z_SCORES - 1, 0),
        np.where(INSIDE, np.rint(100 * Z_SCORES), 0).astype(np.int16),
    ],
    ids=["whole", "in-a-mask", "nan", "white-matter-at-0", "rounded"],
)
def test_a_z_scored_volume_gives_the_plain_ones_slices(voxels):
    decoded = decode_scan([content := nifti_bytes(voxels)]).voxels
    assert (decoded[~INSIDE] == decoded.min()).mean() > 0.999
    assert np.abs(slices_of(content) - slices_of(nifti_bytes(BRAIN))).mean() < 1


def test_ripples_below_a_true_background_change_nothing():
    resampled = ndimage.shift(np.pad(BRAIN, 8), 0.5, order=3).round(1)
    assert (resampled < 0).mean() > 0.02
    np.testing.assert_array_equal(decode_scan([nifti_bytes(resampled)]).voxels, resampled)


# A scanner's values. The third slice is so dim that it would fit into 8 bits.
SCANNED = [
    (
        FULL[:, :, 40] * float(scale) + np.random.default_rng(0).random(FULL.shape[:2]) * scale
    ).astype("u2")
    for scale in (4, 4, 1, 3)
]


@pytest.mark.parametrize(("dtype", "kind"), [("u2", "PNG"), ("u2", "TIFF"), ("f4", "TIFF")])
@pytest.mark.parametrize(("level", "peak"), [(0, 1024), (0, 65535), (2, 256)])
def test_one_pixel_does_not_set_a_slices_brightness(dtype, kind, level, peak):
    plain = SCANNED[level].astype(dtype)
    if dtype == "f4":  # Floats that had 8 bits are stretched to their highest value.
        plain += np.random.default_rng(0).random(plain.shape, "f4")
    spoilt = plain.copy()
    spoilt[40, 50] = peak
    change = np.abs(decode(encode(spoilt, kind)).astype(int) - decode(encode(plain, kind)))
    assert (change > 1).sum() <= 1


def test_a_subjects_slices_share_one_gain_in_training_and_in_prediction(tmp_path):
    files = {f"AD/sub-1_{n}.png": encode(one) for n, one in enumerate(SCANNED)}
    files |= {f"CN/sub-2_{n}.png": encode(one * 7 + 1) for n, one in enumerate(SCANNED)}
    source = read_source(write(tmp_path, files), None)
    trained = [load_scan(tmp_path, source.scans[path]).pixels for path in files]
    gains = [one.mean() / stored.mean() for one, stored in zip(trained, SCANNED * 2, strict=True)]
    np.testing.assert_allclose(gains, gains[0], rtol=0.02)
    assert 200 < np.percentile(trained[0][trained[0] > 50], 90) < 235
    predicted = [decode(one.read()[0]) for one in sharing_one_gain(find_scans([tmp_path / "AD"]))]
    uploaded = [decode(one) for one in with_one_gain(list(files.values())[:4])]
    np.testing.assert_array_equal(predicted, trained[:4])
    np.testing.assert_array_equal(uploaded, trained[:4])


def test_the_cache_knows_a_slice_by_its_gain_too(tmp_path):
    def digest():
        return read_source(tmp_path, None).scans["AD/sub-1_2.png"].slice_digests

    write(tmp_path, {"AD/sub-1_2.png": encode(SCANNED[2])})
    alone = digest()
    write(tmp_path, {"AD/sub-1_0.png": encode(SCANNED[0])})
    assert digest() != alone


@pytest.mark.parametrize("name", ["AD/sub-1_0.png", "AD/0.png"])
def test_an_earlier_releases_run_on_deep_pictures_is_not_resumed_with_other_pixels(tmp_path, name):
    content = encode(SCANNED[0])
    images = read_source(write(tmp_path / "data", {name: content}), None).images
    began_with = hash_table(images.assign(digest=hashlib.sha256(content).hexdigest()))
    record = {"format_version": 1, "settings": {"data": began_with}}
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match="scales 16-bit pictures by another rule"):
        RunFolder(tmp_path).require_same({"data": hash_table(images)})

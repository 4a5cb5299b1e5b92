import copy
import gzip
import subprocess
import sys
import tracemalloc

import nibabel
import numpy as np
import pytest
from helpers import encode, read_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from scipy import ndimage
from scipy.spatial.transform import Rotation
from volume_helpers import (
    analyze_pair,
    dicom_bytes,
    dicom_series,
    dicom_slices,
    nifti_bytes,
    pair_bytes,
    phantom_volume,
    reoriented,
)

from ad_ray.data.formats.grouping import FileGroup, group
from ad_ray.data.formats.picture import decode
from ad_ray.data.formats.reading import decode_scan, peek
from ad_ray.data.scans import SLICES_A_VOLUME
from ad_ray.errors import BadImageError, TooLargeError, UnsupportedFormatError
from ad_ray.preprocessing.slicing import decode_slices

FULL = phantom_volume("MildDemented", np.random.default_rng(0))
HEAD = FULL[::3, ::3, ::3]
NIFTI = nifti_bytes(HEAD, gzip=False)
SLICES = np.array(decode_slices([NIFTI]))
SERIES = dicom_series(HEAD, "ann")
MIDDLE = HEAD[::-1, ::-1, 13].T  # As DICOM stores it.
TEMPLATE = "volumes/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"


def read(*contents):
    """The slices and the note of files that make one scan."""
    (scan,) = group([peek(content) for content in contents])
    slices = np.array(decode_slices(contents))
    assert len(slices) == scan.slices and slices.dtype == np.uint8
    return slices, scan.note


def assert_same(*contents, noted=False, within=0):
    slices, note = read(*contents)
    assert np.abs(slices.astype(int) - SLICES).max() <= within
    assert bool(note) == noted


def correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def with_header(content, **fields):
    header = nibabel.Nifti1Header(content[:348])
    for name, value in fields.items():
        header[name] = value
    return header.binaryblock + content[348:]


def middle_slice(syntax=None, frames=(), **changes):
    tags = dicom_slices(HEAD[:, :, 13:14])[0]
    if syntax:
        tags.file_meta.TransferSyntaxUID = syntax
    if frames:
        tags.PixelData = encapsulate(list(frames))
    for keyword, value in changes.items():
        setattr(tags, keyword, value)
    return dicom_bytes(tags)


def multi_frame(slices, placed=True):
    def holding(**values):
        item = Dataset()
        item.update(values)
        return [item]

    tags = copy.deepcopy(slices[0])
    tags.NumberOfFrames, tags.SliceThickness = len(slices), 2
    tags.PixelData = b"".join(one.PixelData for one in slices)
    if placed:
        tags.SharedFunctionalGroupsSequence = holding(
            PlaneOrientationSequence=holding(ImageOrientationPatient=tags.ImageOrientationPatient),
            PixelMeasuresSequence=holding(PixelSpacing=tags.PixelSpacing),
        )
        places = (holding(ImagePositionPatient=one.ImagePositionPatient) for one in slices)
        tags.PerFrameFunctionalGroupsSequence = [
            holding(PlanePositionSequence=place)[0] for place in places
        ]
        del tags.PixelSpacing
    del tags.ImagePositionPatient, tags.ImageOrientationPatient
    return dicom_bytes(tags)


@settings(max_examples=6)
@given(
    axes=st.tuples(*map(st.sampled_from, ["LR", "AP", "SI"])).flatmap(st.permutations),
    plane=st.sampled_from(["axial", "sagittal", "coronal"]),
    voxel_mm=st.tuples(*[st.sampled_from([0.9375, 1, 1.2])] * 3),
    shuffler=st.randoms(),
)
def test_any_storage_order_gives_identical_slices(axes, plane, voxel_mm, shuffler):
    expected, _ = read(nifti_bytes(HEAD, voxel_mm=voxel_mm))
    series = dicom_series(HEAD, plane=plane, voxel_mm=voxel_mm)
    shuffler.shuffle(series)
    np.testing.assert_array_equal(decode_slices(series), expected)
    np.testing.assert_array_equal(read(nifti_bytes(HEAD, axes, voxel_mm=voxel_mm))[0], expected)


@pytest.mark.parametrize("axes", ["LPS", "PIL", "ASR"])
def test_nifti_in_other_orientations(axes):
    assert_same(nifti_bytes(HEAD, axes))


@pytest.mark.parametrize("plane", ["axial", "sagittal", "coronal"])
def test_a_shuffled_series_in_each_plane(plane):
    series = dicom_series(HEAD, plane=plane)
    assert_same(*(series[i] for i in np.random.default_rng(0).permutation(len(series))))


def test_the_back_is_at_the_top_and_the_patients_right_on_the_left():
    marked = (HEAD > 0).astype(np.uint8) * 100
    marked[18:22, 22:26, 14:] += 20  # Right, front and high.
    slices, _ = read(nifti_bytes(marked))
    level, row, column = np.argwhere(slices > 0.95 * slices.max()).mean(axis=0)
    assert level > 16.5 and row > 120 and column < 75


def test_nifti_flavours():
    affine = np.eye(4)
    big_endian = nibabel.Nifti1Header(endianness=">")
    assert_same(nibabel.Nifti2Image(HEAD, affine).to_bytes())
    assert_same(nibabel.Nifti1Image(HEAD, affine, big_endian).to_bytes())
    assert_same(nibabel.Nifti1Image(HEAD[..., None], affine).to_bytes())
    assert_same(nifti_bytes(np.where(HEAD > 0, HEAD, np.nan)))
    assert_same(with_header(nifti_bytes(255 - HEAD, gzip=False), scl_slope=-1, scl_inter=300))
    assert_same(with_header(nifti_bytes(HEAD, "PIL", gzip=False), sform_code=0, qform_code=1))
    for pair in (nibabel.Nifti1Pair, nibabel.Nifti2Pair):
        header, image = pair_bytes(pair(HEAD, affine))
        assert_same(header, image)
        assert_same(gzip.compress(image), gzip.compress(header))


def test_unknown_orientation_follows_the_analyze_convention_and_is_noted():
    assert_same(*analyze_pair(HEAD), noted=True)
    assert_same(with_header(nifti_bytes(HEAD, "LAS", gzip=False), sform_code=0), noted=True)
    assert_same(multi_frame(dicom_slices(HEAD), placed=False), noted=True)
    assert "no orientation" in read(middle_slice(ImageOrientationPatient=None))[1]


def test_tilt_voxel_shape_margins_and_a_neck_leave_the_slices_in_place():
    smooth = ndimage.gaussian_filter(np.pad(FULL[::2, ::2, ::2], 6).astype(np.float32), 0.8)
    expected, _ = read(nifti_bytes(smooth))
    turn = Rotation.from_euler("xz", [15, 10], degrees=True).as_matrix()
    centre = np.array(smooth.shape) / 2
    tilted = ndimage.affine_transform(smooth, turn, centre - turn @ centre, order=1)
    necked = np.pad(smooth, [(0, 9), (5, 0), (20, 0)])
    necked[18:38, 25:45, :32] = necked[:, 25:45, :6] = 150
    for content in (
        nibabel.Nifti1Image(tilted, nibabel.affines.from_matvec(turn)).to_bytes(),
        nifti_bytes(ndimage.zoom(smooth, (1, 2, 1), order=1), voxel_mm=(2, 1, 2)),
        nifti_bytes(necked),
    ):
        assert correlation(read(content)[0], expected) > 0.97


@pytest.mark.parametrize("thickness", [8, 16, 32])
def test_a_slab_gives_every_slice(thickness):
    slices, _ = read(nifti_bytes(FULL[:, :, 30 : 30 + thickness], voxel_mm=(2, 2, 1)))
    assert slices.shape == (SLICES_A_VOLUME, 208, 176) and slices.mean(axis=(1, 2)).min() > 40


def test_dicom_flavours():
    assert_same(multi_frame(dicom_slices(HEAD, plane="sagittal")[::-1]))
    slices = dicom_slices(HEAD)
    for level, tags in enumerate(slices):
        tags.RescaleSlope, tags.RescaleIntercept = 0.5, -level
        tags.PixelData = (2 * (tags.pixel_array + level)).tobytes()
    assert_same(*map(dicom_bytes, slices))


def test_single_slices_agree_in_every_encoding():
    expected, _ = read(middle_slice())
    assert correlation(expected[0], MIDDLE[::-1]) > 0.999
    deep = MIDDLE.astype(np.uint16)
    run_length = dicom_slices(HEAD[:, :, 13:14])[0]
    run_length.compress(uid.RLELossless)
    for content in (
        middle_slice(uid.ImplicitVRLittleEndian),
        middle_slice(uid.DeflatedExplicitVRLittleEndian),
        middle_slice(uid.JPEG2000Lossless, [encode(deep, "JPEG2000", no_jp2=True)]),
        middle_slice(PhotometricInterpretation="MONOCHROME1", PixelData=(4095 - deep).tobytes()),
        middle_slice(ImageOrientationPatient=[1, 0, 0, 0, -1, 0], PixelData=deep[::-1].tobytes()),
        dicom_bytes(run_length),
        nifti_bytes(HEAD[:, :, 13:14], "ASL"),
    ):
        np.testing.assert_array_equal(read(content)[0], expected)
    assert read(middle_slice(PixelSpacing=[2, 1]))[0].shape == (1, 2 * len(MIDDLE), len(HEAD))


def test_a_jpeg_frame_with_bytes_missing_is_refused():
    def holding(jpeg):
        return middle_slice(uid.JPEGBaseline8Bit, [jpeg], BitsAllocated=8, BitsStored=8, HighBit=7)

    jpeg = encode(MIDDLE.astype(np.uint8), "JPEG", quality=95)
    assert correlation(read(holding(jpeg))[0], read(middle_slice())[0]) > 0.99
    with pytest.raises(BadImageError, match="damaged"):
        decode_slices([holding(jpeg[:-200] + jpeg[-2:])])


BAD_SCANS = {
    "empty": lambda: [b""],
    "blank": lambda: [nifti_bytes(HEAD * 0)],
    "4D": lambda: [nibabel.Nifti1Image(np.stack([HEAD] * 2, -1), np.eye(4)).to_bytes()],
    "complex": lambda: [nifti_bytes(HEAD.astype(np.complex64))],
    "thick": lambda: [nifti_bytes(HEAD[:, :, 10:14])],
    "impossible": lambda: [with_header(NIFTI, srow_x=0)],
    "fewer voxels": lambda: [NIFTI[:-1]],
    "damaged": lambda: [nifti_bytes(HEAD)[:-8] + bytes(8)],
    ".img is missing": lambda: analyze_pair(HEAD)[:1],
    "beside its .hdr": lambda: analyze_pair(HEAD)[1:],
    "one position": lambda: SERIES + SERIES[:1],
    "some are missing": lambda: SERIES[:9] + SERIES[10:],
    "not one series": lambda: [*SERIES, middle_slice()],
    "sagittal": lambda: dicom_series(HEAD[14:15], plane="sagittal"),
    "coronal": lambda: dicom_series(HEAD[:, 14:15], plane="coronal"),
    "mosaic": lambda: [middle_slice(ImageType=["ORIGINAL", "MOSAIC"])],
    "colour": lambda: [middle_slice(PhotometricInterpretation="RGB")],
    "no image": lambda: [middle_slice(Rows=None)],
    "another library": lambda: [middle_slice(uid.HTJ2KLossless, [b"\xff\xd8"])],
    "do not match": lambda: [middle_slice(uid.JPEG2000, [encode(FULL[40], "JPEG2000")])],
}


@pytest.mark.parametrize("cause", BAD_SCANS)
def test_bad_scans_are_refused_with_the_cause(cause):
    with pytest.raises(BadImageError, match=cause):
        decode_slices(BAD_SCANS[cause]())


DEFLATED = uid.DeflatedExplicitVRLittleEndian
OVERSIZED = {
    "voxels": lambda: with_header(NIFTI, dim=[3, 2000, 2000, 2000, 1, 1, 1, 1]),
    "offset": lambda: gzip.compress(with_header(NIFTI, vox_offset=2**31)),
    "gzip": lambda: gzip.compress(NIFTI + bytes(2**24), 1),
    "frames": lambda: middle_slice(NumberOfFrames=10**8),
    "rows": lambda: middle_slice(Rows=60_000, Columns=60_000),
    "deflated-tag": lambda: middle_slice(DEFLATED, EncapsulatedDocument=bytes(2**24)),
    "deflated-pixels": lambda: middle_slice(DEFLATED, PixelData=bytes(2**24)),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_oversized_content_is_refused_before_it_takes_memory(name):
    content = OVERSIZED[name]()
    tracemalloc.start()
    try:
        peek(content)
        with pytest.raises(BadImageError if name == "gzip" else TooLargeError):
            decode_slices([content])
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_files_are_grouped_by_stem_series_and_folder():
    header, image = analyze_pair(HEAD)
    files = {
        "a.hdr": header,
        "b.img": image,
        "c.png": encode(MIDDLE),
        "a.img.gz": gzip.compress(image),
        "d.nii": NIFTI,
        **{f"whole/{i}": content for i, content in enumerate(SERIES)},
        **{f"few/{i}": content for i, content in enumerate(SERIES[:2])},
    }
    infos = [peek(content) for content in files.values()]
    assert [info.kind for info in infos[:4]] == ["header", "other", "picture", "other"]
    assert infos[2].shape == MIDDLE.shape and infos[5].patient == "ann"
    end = 5 + len(SERIES)
    assert group(infos, list(files)) == [
        FileGroup((3, 0), SLICES_A_VOLUME, infos[0].note),
        FileGroup((1,), 1, ""),
        FileGroup((2,), 1, ""),
        FileGroup((4,), SLICES_A_VOLUME, ""),
        FileGroup(tuple(range(5, end)), SLICES_A_VOLUME, ""),
        FileGroup((end,), 1, ""),
        FileGroup((end + 1,), 1, ""),
    ]


SMALL = FULL[::5, ::5, ::10]
SOUND_SCANS = [
    [nifti_bytes(SMALL, gzip=False)],
    [nifti_bytes(SMALL)],
    [nibabel.Nifti2Image(*reoriented(SMALL, "LAS")).to_bytes()],
    list(analyze_pair(SMALL)),
    dicom_series(SMALL),
    [multi_frame(dicom_slices(SMALL))],
    [middle_slice(DEFLATED)],
    [middle_slice(uid.JPEG2000, [encode(MIDDLE.astype(np.uint16), "JPEG2000", no_jp2=True)])],
    [encode(MIDDLE, "JPEG")],
]


@settings(max_examples=80)
@given(
    st.sampled_from(SOUND_SCANS),
    st.lists(st.tuples(st.integers(0, 900), st.integers(0, 255)), min_size=1, max_size=8),
    st.none() | st.integers(0, 2000),
)
def test_any_damage_gives_the_promised_slices_or_a_refusal(contents, changes, end):
    damaged = bytearray(contents[0])
    for position, value in changes:
        damaged[position % len(damaged)] = value
    contents = [bytes(damaged[:end]), *contents[1:]]
    scans = group([peek(content) for content in contents])
    assert sorted(file for scan in scans for file in scan.files) == list(range(len(contents)))
    for scan in scans:
        try:
            slices = decode_slices([contents[file] for file in scan.files])
        except BadImageError:
            continue
        assert len(slices) == scan.slices
        assert all(one.dtype == np.uint8 and one.ndim == 2 and np.ptp(one) for one in slices)


@pytest.mark.parametrize("plane", ["axial", "sagittal", "coronal"])
def test_a_reader_returns_every_voxel_and_its_place(plane):
    size = 0.9, 1, 1.2
    series = dicom_series(HEAD, plane=plane, voxel_mm=size)
    for contents in ([nifti_bytes(HEAD, "PIL", voxel_mm=size)], series[::-1]):
        scan = decode_scan(contents)
        upright = nibabel.as_closest_canonical(nibabel.Nifti1Image(scan.voxels, scan.affine))
        np.testing.assert_array_equal(upright.get_fdata(), HEAD)
        np.testing.assert_allclose(upright.affine, np.diag([*size, 1]), atol=1e-4)


def test_pictures_load_neither_volume_library():
    script = (
        "import sys; from ad_ray.data.formats import grouping, reading;"
        "from ad_ray.preprocessing.slicing import decode_slices; content = sys.stdin.buffer.read();"
        "grouping.group([reading.peek(content)]); decode_slices([content]);"
        "assert not {'nibabel', 'pydicom'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], input=encode(MIDDLE, "JPEG"), check=True)


def test_the_template_is_framed_like_the_kaggle_set(real_data):
    mean = np.zeros(SLICES.shape)
    rows = read_csv(real_data / "kaggle-176.subjects.csv")
    rows = [row for row in rows if row["subject"].endswith("0")]
    for row in rows:
        pixels = decode((real_data / "kaggle-176" / row["path"]).read_bytes())
        mean[int(row["slice"]) - 1] += pixels * (SLICES_A_VOLUME / len(rows))
    slices, _ = read((real_data / TEMPLATE).read_bytes())
    assert correlation(slices, mean) > 0.95
    assert correlation(slices, mean) > max(correlation(np.flip(slices, a), mean) for a in (0, 1))


def test_real_files(real_data):
    def read_real(name):
        return read((real_data / name).read_bytes())

    assert read_real("volumes/anatomical.nii")[0].shape == SLICES.shape
    assert read_real("dicom/MR_small.dcm")[0].shape == (1, 64, 64)
    assert "does not place its frames" in read_real("dicom/emri_small.dcm")[1]
    with pytest.raises(BadImageError, match="sagittal"):  # Found after its JPEG 2000 is decoded.
        read_real("dicom/MR2_J2KI.dcm")
    with pytest.raises(UnsupportedFormatError, match="mosaic"):
        read_real("dicom/siemens_dwi_0.dcm")

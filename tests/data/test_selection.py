"""Only T1 scans are used, by the same rules for training, `predict` and an upload."""

import json
import zipfile

import nibabel
import numpy as np
import pytest
from archive_helpers import CLUTTER, packed, write
from container_helpers import parquet
from heads import head
from helpers import encode
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from volume_helpers import dicom_bytes, dicom_object, dicom_slices, mgh_bytes, nifti_bytes

from ad_ray.data.formats.reading import peek
from ad_ray.data.scans import VolumeScan
from ad_ray.data.selection import pixels
from ad_ray.data.selection.headers import kind_in_header, kind_in_sidecar
from ad_ray.data.selection.kinds import Kind
from ad_ray.data.selection.names import clue_in
from ad_ray.data.selection.stored import list_scans
from ad_ray.data.selection.uploads import select_uploads
from ad_ray.data.source import read_source
from ad_ray.errors import BadImageError, UserError
from ad_ray.prediction.scans import find_scans


def noise(name):
    """Voxels that say nothing of their kind, and differ by name."""
    return np.random.default_rng(list(name.encode())).integers(0, 255, (16, 16, 8), np.uint8)


def volumes(*paths):
    return {
        path: mgh_bytes(noise(path)) if path.endswith(("mgz", "mgh")) else nifti_bytes(noise(path))
        for path in paths
    }


def series(folder, patient="ann", count=8, **tags):
    slices = dicom_slices(noise(folder + str(tags)), patient)[:count]
    for one in slices:
        one.update(tags)
    return {f"{folder}{number:04d}": dicom_bytes(one) for number, one in enumerate(slices)}


def chosen(folder, files):
    """The first file of each scan that is used, which every way of reading must agree on."""
    write(folder, files)
    listing, source = list_scans(folder), read_source(folder, None, needs_labels=False)
    used = sorted(scan.files[0] for scan in listing.scans)
    assert sorted(scan.files[0] for scan in source.scans.values()) == used
    assert sorted(source.left_out) == sorted(listing.left_out)
    assert sorted(str(one.files[0].relative_to(folder)) for one in find_scans([folder])) == used
    names = sorted(files)
    contents = [files[name] for name in names]
    uploaded = select_uploads(contents, list(map(peek, contents)), names)
    assert sorted(names[scan.files[0]] for scan in uploaded.scans) == used
    return used, {one.name: one.reason for one in listing.left_out}


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (Kind.T2, "sub-OAS30001_ses-d0129_acq-TSE_T2w.nii.gz p1_t2_tse_tra_4 AxT2FSE eT2W_TSE"),
        (Kind.FLAIR, "p1_flair.nii t2_space_dark-fluid 3DFLAIR Sagittal_T2FLAIR"),
        (Kind.SUSCEPTIBILITY, "sub-1_T2star.nii Axial_T2_Star sub-1_swi.nii"),
        (Kind.DIFFUSION, "IXI002-Guys-0828-DTI-00.nii.gz ep2d_diff_mddw sub-1_dwi"),
        (Kind.FUNCTIONAL, "sub-1_task-rest_bold.nii Resting_State_fMRI"),
        (Kind.MASK, "T1_brain_mask.nii aparc+aseg.mgz p_t88_masked_gfc_fseg.img x_T1_DLMUSE.nii"),
        (Kind.TISSUE_MAP, "T1_pve_1.nii mwp1T1.nii sub-1_label-GM_probseg.nii"),
        (Kind.COMPUTED, "sub-1_T1map.nii sub-1_inv-2_MP2RAGE.nii t1_e2_ph.nii"),
        (Kind.LOCALIZER, "AAHead_Scout_32ch T1_Survey localizer_i00002.nii"),
    ],
)
def test_names_that_can_mean_one_thing(kind, names):
    assert {clue_in(name) for name in names.split()} == {(kind, True)}


@pytest.mark.parametrize(
    "name",
    [
        *["sub-seg_acq-flair_T1w.nii", "t1_masked.nii", "brainmask.mgz", "p1_visit2.nii"],
        *["Ax T1 FLAIR", "fMRI_study_01_T1.nii", "PD_001.nii", "p1_t2.nii", "label_0_1.png"],
        *["1adc2f00-0cbf-4adc-9dce-fadc00000000.jpg", "OAS1_0001_MR1_mpr-1_100.jpg"],
    ],
)
def test_a_name_that_a_t1_may_have_is_not_enough_to_leave_it_out(name):
    assert not clue_in(name).is_sure


@pytest.mark.parametrize(
    ("kind", "tags"),
    [
        (Kind.T1, {"ScanningSequence": ["GR", "IR"], "EchoTime": 3, "InversionTime": 900}),
        (Kind.T1, {"SeriesDescription": "Ax T1 FLAIR", "EchoTime": 24, "InversionTime": 860}),
        (Kind.T1, {"SeriesDescription": "Sag IR-FSPGR", "ImageType": ["DERIVED", "SECONDARY"]}),
        (Kind.T2, {"SeriesDescription": "T1 protocol", "EchoTime": 100}),
        (Kind.T2, {"AcquisitionContrast": "T2"}),
        (Kind.FLAIR, {"EchoTime": 120, "InversionTime": 2500}),
        (Kind.PROTON_DENSITY, {"ScanningSequence": "SE", "RepetitionTime": 3000, "EchoTime": 12}),
        (Kind.SUSCEPTIBILITY, {"ScanningSequence": "GR", "EchoTime": 20}),
        (Kind.OTHER_CONTRAST, {"ScanningSequence": "EP", "EchoTime": 30}),
        (Kind.COMPUTED, {"SeriesDescription": "MPRAGE", "ImageType": ["ORIGINAL", "P"]}),
        (Kind.NOT_MRI, {"Modality": "PT"}),
        (Kind.UNKNOWN, {"ProtocolName": "BRAIN DTI", "EchoTime": "unknown"}),
    ],
)
def test_a_header_and_its_sidecar_say_the_same(kind, tags):
    assert kind_in_header(tags.get) == kind
    in_seconds = {key: one / 1000 if isinstance(one, int) else one for key, one in tags.items()}
    assert kind_in_sidecar(json.dumps(in_seconds).encode()) == kind


JSON = st.recursive(st.none() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=4)
KEYS = st.sampled_from(["Modality", "ImageType", "EchoTime", "SeriesDescription"])


@settings(max_examples=60)
@given(st.binary() | (JSON | st.dictionaries(KEYS, JSON)).map(json.dumps).map(str.encode))
def test_any_sidecar_gives_a_kind(content):
    assert kind_in_sidecar(content) in Kind


@pytest.fixture(scope="module")
def contrasts():
    """One stripped brain at 3 mm, as each kind of image."""
    t1 = head(stripped=True, spacing=3, shading=0.3).voxels
    even = head(stripped=True, spacing=3).voxels / 4
    rough = np.random.default_rng(0).normal(0, 8, t1.shape)

    def with_levels(fluid, grey, white):
        return (np.interp(even, [60, 160, 220], [fluid, grey, white]) + rough) * (even > 0)

    return {
        Kind.T1: t1,
        Kind.T2: with_levels(1000, 420, 300),
        Kind.OTHER_CONTRAST: with_levels(60, 400, 300),
        Kind.MASK: np.digitize(even, [1, 110, 190]) * 1.0,
        Kind.TISSUE_MAP: np.interp(even, [60, 140, 180, 210], [0, 1, 1, 0]) * (1 - rough**2 / 1e4),
    }


def as_nifti(voxels):
    return nifti_bytes(voxels.astype(np.float32), voxel_mm=(3, 3, 3))


def test_pixels_decide_where_names_do_not(tmp_path, contrasts):
    files = {f"{number}.nii": as_nifti(one) for number, one in enumerate(contrasts.values())}
    used, left_out = chosen(tmp_path, files)
    assert used == ["0.nii"]
    assert list(left_out.values()) == [f"being {kind}, by its pixels" for kind in contrasts][1:]


def test_a_t1_that_was_enlarged_by_repeating_voxels_is_no_mask(contrasts):
    repeated = np.kron(contrasts[Kind.T1][16:48, 16:56, 24:64], np.ones((3, 3, 3), np.float32))
    assert pixels.kind_in_voxels(VolumeScan(repeated, np.diag([2, 2, 2, 1]))) != Kind.MASK


def test_pixels_overrule_a_name_that_may_be_a_visit(tmp_path, contrasts):
    files = {"p1_t2.nii": as_nifti(contrasts[Kind.T1])} | volumes("p2_t2.nii")
    assert chosen(tmp_path, files) == (["p1_t2.nii"], {"p2_t2.nii": "being a T2 scan, by its name"})


def test_pixels_are_looked_at_once(tmp_path, contrasts, monkeypatch):
    data = write(tmp_path / "data", {"a.nii": as_nifti(contrasts[Kind.MASK])} | volumes("b.nii"))
    first = list_scans(data, tmp_path / "cache")
    monkeypatch.delattr(pixels, "kind_in_voxels")
    assert list_scans(data, tmp_path / "cache") == first and len(first.left_out) == 1


EXPORT = {
    **series("DICOM/A", SeriesDescription="MPRAGE"),
    **series("DICOM/B", SeriesDescription="Ax T2 FLAIR"),
    **series("DICOM/C", EchoTime=100),
    **series("DICOM/D", count=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
    **series("DICOM/E", count=1),
    **series("DICOM/F", count=1, PhotometricInterpretation="RGB"),
    "DICOM/G": dicom_object(uid.BasicTextSRStorage),
    "DICOM/H": dicom_object("1.3.12.2.1107.5.9.1"),  # Siemens' own.
    "viewer/logo.png": encode(noise("logo")[..., 0]),
    "README.txt": b"Open viewer.exe",
    "DICOMDIR": dicom_object(uid.MediaStorageDirectoryStorage),
}


def test_an_export_gives_its_t1_series_and_names_the_rest(tmp_path):
    used, left_out = chosen(tmp_path, EXPORT | CLUTTER)
    assert used == ["DICOM/A0000"]
    causes = ["FLAIR", "T2", "localizer", "beside", "screenshot", "report", "report", "beside"]
    assert all(one in why for one, why in zip(causes, left_out.values(), strict=True))


def test_an_export_gives_the_same_series_without_names_and_as_named_files(tmp_path):
    contents = list(EXPORT.values())
    selection = select_uploads(contents, list(map(peek, contents)))
    assert [scan.files for scan in selection.scans] == [tuple(range(8))]
    assert "1 for being a FLAIR scan" in selection.note
    (scan,) = find_scans(sorted((write(tmp_path, EXPORT) / "DICOM").iterdir()))
    assert scan.read() == contents[:8] and "1 for being a FLAIR scan" in scan.note


def test_a_localizer_inside_a_series_is_split_off(tmp_path):
    files = series("A", SeriesInstanceUID="1.2")
    files |= series("B", count=1, SeriesInstanceUID="1.2", ImageType=["DERIVED", "LOCALIZER"])
    assert chosen(tmp_path, files)[0] == ["A0000"]


def test_a_damaged_volume_is_not_passed_over_as_an_extra(tmp_path):
    files = volumes("sub-1_run-1_T1w.nii") | {"sub-1_run-2_T1w.nii": b"cut short"}
    assert chosen(tmp_path, files) == (list(files), {})


def test_an_adni_download(tmp_path):
    t1 = ["Accelerated_Sag_IR-FSPGR", "MPR__GradWarp__B1_Correction", "MP-RAGE_REPEAT", "MT1__N3m"]
    others = ["Axial_3D_PASL__Eyes_Open_", "Perfusion_Weighted", "MoCoSeries", "Double_TSE"]
    others += ["HighResHippocampus", "3_Plane_Loc", "ASSET_Cal", "AV45_Coreg,_Avg", "Unheard_Of"]
    paths = [f"002_S_0295/{one}/2011-06-02_07_58_50.0/I1/a.nii" for one in (*t1, *others)]
    used, left_out = chosen(tmp_path, volumes(*paths))
    assert used == sorted(paths[:4]) and set(left_out) == set(paths[4:])


def test_freesurfer_folders_give_one_volume_a_subject(tmp_path):
    stages = ["orig", "orig/001", "T1", "brainmask", "aseg", "wm"]
    paths = [f"p1/mri/{stage}.mgz" for stage in stages] + ["p1/surf/lh.w-g.pct.mgh"]
    paths += ["p2/mri/brainmask.mgz", "p2/mri/filled.mgz", "fsaverage/mri/orig.mgz"]
    assert chosen(tmp_path, volumes(*paths))[0] == ["p1/mri/orig.mgz", "p2/mri/brainmask.mgz"]


def test_what_dcm2niix_writes(tmp_path):
    files = volumes("s_2.nii.gz", "s_3.nii.gz", "s_t2_tse_4.nii.gz")
    files["s_2.json"] = b'{"SeriesDescription": "t1_mprage_sag", "EchoTime": 0.003}'
    files["s_3.json"] = b'{"EchoTime": 0.39, "InversionTime": 1.8}'
    files["s_5.nii"] = nibabel.Nifti1Image(np.stack([noise("5")] * 3, -1), np.eye(4)).to_bytes()
    used, left_out = chosen(tmp_path, files)
    assert used == ["s_2.nii.gz"] and "4D" in left_out["s_5.nii"]
    assert left_out["s_3.nii.gz"] == "being a FLAIR scan, by its sidecar"


def test_pictures_of_masks_are_left_out_and_previews_alone_are_used(tmp_path):
    paths = ["AD/1_preview.png", "AD/1_mask.png", "AD/1_flair.png", "AD/masks/1.png", "PD/2.png"]
    files = {path: encode(noise(path)[..., 0]) for path in paths}
    assert chosen(tmp_path, files)[0] == ["AD/1_preview.png", "PD/2.png"]


def test_a_row_for_the_very_file_overrules_the_choice_and_a_row_for_its_folder_does_not(tmp_path):
    data = write(tmp_path / "data", volumes("a/flair.nii", "b/flair.nii", "b/t1.nii"))
    (table := tmp_path / "t.csv").write_text("path,label\na/flair.nii,AD\nb,CN\n")
    source = read_source(data, table)
    assert set(source.scans) == {"a/flair.nii", "b/t1.nii"}
    assert any("a/flair.nii: used because t.csv" in note for note in source.notes)


def test_without_a_t1_every_way_of_reading_says_what_it_found(tmp_path):
    files = series("A", EchoTime=100)
    write(tmp_path, files)
    contents = list(files.values())
    for attempt in (
        lambda: read_source(tmp_path, None),
        lambda: find_scans([tmp_path]),
        lambda: select_uploads(contents, list(map(peek, contents))),
    ):
        with pytest.raises(UserError, match=r"no T1 scan.*a T2 scan, by its header"):
            attempt()


def test_a_named_volume_that_is_no_t1_gets_a_refusal_of_its_own(tmp_path):
    paths = [write(tmp_path, volumes(name)) / name for name in ("t1.nii", "flair.nii")]
    with pytest.raises(BadImageError, match="FLAIR"):
        find_scans(paths)[1].read()
    (scan,) = find_scans(paths, one_subject=True)
    assert scan.place == paths[0] and "FLAIR" in scan.note


@pytest.mark.parametrize("suffix", ["zip", "tar.gz"])
def test_predict_opens_an_archive_and_keeps_no_copy(tmp_path, suffix):
    archive = write(tmp_path, {f"a.{suffix}": packed(EXPORT, suffix)}) / f"a.{suffix}"
    (scan,) = find_scans([archive])
    assert scan.place == archive / "DICOM/A0000" and scan.read() == list(EXPORT.values())[:8]
    copy = scan.files[0]
    del scan
    assert not copy.exists()


def test_predict_needs_no_class_names_in_a_parquet_file(tmp_path):
    images = [encode(noise(name)[..., 0]) for name in "ab"]
    write(tmp_path, {"a.parquet": parquet([0, 1], images, named=False)})
    assert [scan.read()[0] for scan in find_scans([tmp_path / "a.parquet"])] == images


def test_no_real_t1_is_left_out(real_data):
    raw = real_data / "raw-t1"
    scans, left_out = list_scans(raw)
    assert len(scans) == 33
    assert {one.name.split("/")[1] for one in left_out if "/" in one.name} == {"segmentations"}
    assert [one.name for one in left_out if "/" not in one.name] == ["dicom-series.zip"]
    with zipfile.ZipFile(raw / "dicom-series.zip") as zipped:
        contents = [zipped.read(one) for one in zipped.infolist() if not one.is_dir()]
    contents.append(next((raw / "ixi/segmentations").iterdir()).read_bytes())
    selection = select_uploads(contents, list(map(peek, contents)))
    assert [len(scan.files) for scan in selection.scans] == [384]
    assert "mask or segmentation, by its pixels" in selection.note

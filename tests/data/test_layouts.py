"""The layouts that the field's studies come in: each subject has one name and the right label."""

import io
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from archive_helpers import CLUTTER, packed, write
from helpers import encode, read_csv
from volume_helpers import analyze_pair, dicom_series, nifti_bytes

import ad_ray
from ad_ray.data.classes import possible_tasks
from ad_ray.data.containers.unpack import unpack
from ad_ray.data.phantoms import phantom_head
from ad_ray.data.source import hash_table, read_source
from ad_ray.errors import UserError
from ad_ray.prediction.scans import find_scans

STAGES = ["NonDemented", "VeryMildDemented", "MildDemented", "ModerateDemented"]


def voxels(name):
    """Sources are read from their headers, so noise that differs by name will do."""
    return np.random.default_rng(list(name.encode())).integers(0, 255, (16, 16, 8), np.uint8)


def scan_files(path, patient=""):
    if path.endswith(".img"):
        return dict(zip((path[:-3] + "hdr", path), analyze_pair(voxels(path)), strict=True))
    if path.endswith("/"):
        series = dicom_series(voxels(path), patient)
        return {f"{path}I{number}.dcm": file for number, file in enumerate(series)}
    if ".nii" in path:
        return {path: nifti_bytes(voxels(path), gzip=path.endswith(".gz"))}
    return {path: encode(voxels(path)[..., 0], "JPEG" if path.endswith(".jpg") else "PNG")}


@pytest.fixture
def read(tmp_path):
    def read(*paths, table=None, files=None):
        root = write(tmp_path / "data", files or {})
        for path in paths:
            write(root, scan_files(path))
        if table:
            (tmp_path / "t").write_bytes(table if isinstance(table, bytes) else table.encode())
        return read_source(root, table and tmp_path / "t")

    return read


def subjects(source):
    """Each subject and label, with the number of scans."""
    scans = source.images.drop_duplicates("path")
    return dict(Counter(zip(scans["subject"], scans["label"], strict=True)))


def left_out(source, reason):
    return [one.name for one in source.left_out if reason in one.reason]


@pytest.mark.parametrize("prefix", ["", "Alzheimer_s Dataset/train/", "archive/Données IRM/"])
@pytest.mark.parametrize(
    "names",
    [
        ["Non_Demented", "Very_Mild_Demented", "Mild_Demented", "Moderate_Demented"],
        ["Non Demented", "Very mild Dementia", "Mild Dementia", "Moderate Dementia"],
        ["No Impairment", "Very Mild Impairment", "Mild Impairment", "Moderate Impairment"],
    ],
)
def test_kaggle_uploads(read, prefix, names):
    paths = [f"{prefix}{name}/26 (19).jpg" for name in names]
    source = read(*paths)
    assert source.images.set_index("path")["label"][paths].tolist() == STAGES
    assert (source.subjects_from, source.left_out) == ("pixels", [])


@pytest.mark.parametrize("prefix", ["", "augmented-alzheimer-mri-dataset/"])
def test_the_augmented_set(read, prefix):
    originals = [f"{prefix}OriginalDataset/{name}/1.jpg" for name in STAGES]
    copies = [f"{prefix}AugmentedAlzheimerDataset/{name}/0a-1b.jpg" for name in STAGES]
    source = read(*originals, *copies)
    assert set(source.images["path"]) == set(originals)
    assert source.copies.set_index("path")["label"][copies].tolist() == STAGES


OASIS_TABLE = """ID,M/F,Hand,Age,CDR,Delay
OAS1_0001_MR1,F,R,74,0,N/A
OAS1_0002_MR1,M,R,73,0.5,N/A
OAS1_0003_MR1,M,R,28,,N/A
OAS1_0004_MR1,F,R,80,2,N/A
OAS1_0001_MR2,F,R,74,,20
"""
OASIS_FILES = [
    f"disc1/{session}/{folder}/{session}_mpr{ending}.img"
    for session in ("OAS1_0001_MR1", "OAS1_0001_MR2", "OAS1_0002_MR1", "OAS1_0003_MR1")
    for folder, ending in (
        ("PROCESSED/MPRAGE/T88_111", "_n4_anon_111_t88_masked_gfc"),
        ("PROCESSED/MPRAGE/T88_111", "_n4_anon_111_t88_gfc"),
        ("FSL_SEG", "_n4_anon_111_t88_masked_gfc_fseg"),
        ("RAW", "-1_anon"),
    )
]
OASIS_SUBJECTS = {("OAS1_0001", "NonDemented"): 2, ("OAS1_0002", "VeryMildDemented"): 1}


@pytest.mark.parametrize("excel", [False, True])
def test_oasis_volumes_with_a_rescan(read, excel):
    pd.read_csv(io.StringIO(OASIS_TABLE)).to_excel(book := io.BytesIO(), index=False)
    source = read(*OASIS_FILES, table=book.getvalue() if excel else OASIS_TABLE)
    assert subjects(source) == OASIS_SUBJECTS
    assert all(path.endswith("masked_gfc.img") for path in source.scans)
    assert set(zip(source.images["age"], source.images["sex"], strict=True)) == {
        (74, "F"),
        (73, "M"),
    }
    assert left_out(source, "no rating") == ["OAS1_0003"]
    assert left_out(source, "no scan") == ["OAS1_0004 (line 5)"]
    assert "no orientation" in source.notes[0]


def test_a_row_for_a_folder_leaves_out_its_tissue_maps(read):
    table = "path,cdr\ndisc1/OAS1_0001_MR1,0\ndisc1/OAS1_0001_MR2,0\ndisc1/OAS1_0002_MR1,0.5"
    assert subjects(read(*OASIS_FILES, table=table)) == OASIS_SUBJECTS


OASIS_JPEGS = [
    "Data/Non Demented/OAS1_0001_MR1_mpr-1_100.jpg",
    "Data/Non Demented/OAS1_0001_MR2_mpr-2_100.jpg",
    "Data/Very mild Dementia/OAS1_0002_MR1_mpr-1_100.jpg",
]


@pytest.mark.parametrize("table", [None, OASIS_TABLE])
def test_the_oasis_jpeg_export(read, table):
    assert subjects(read(*OASIS_JPEGS, table=table)) == OASIS_SUBJECTS


def test_files_with_and_without_ids_are_not_mixed(read):
    plain = [f"Data/Non Demented/{number}.jpg" for number in range(4)]
    assert left_out(read(*OASIS_JPEGS, plain[0]), "no person's ID") == plain[:1]
    assert left_out(read(*plain), "a person's ID") == OASIS_JPEGS


def test_a_table_cannot_split_a_person_whom_the_names_identify(read):
    rows = [f"{path},CN,scan{number}" for number, path in enumerate(OASIS_JPEGS)]
    with pytest.raises(UserError, match="OAS1_0001 to both scan0 and scan1"):
        read(*OASIS_JPEGS, table="\n".join(["path,label,subject", *rows]))


ADNI_TABLE = """"Image Data ID","Subject","Group","Sex","Age","Visit"
"I900","002_S_0295","CN","M","85","sc"
"I31","002_S_0295","MCI","M","87","m24"
"901","002_S_0295","CN","M","86","m12"
"I40","941_S_10001","AD","F","70","sc"
"""


@pytest.mark.parametrize("ending", ["", "ADNI_MR_Br_2007_S13408.nii"])
def test_adni_scans_have_their_own_visits_diagnosis(read, ending):
    scans = [
        f"ADNI/{folders}/{ending}"
        for folders in (
            "002_S_0295/MP-RAGE/2006-04-18_08_20_30.0/I900",
            "002_S_0295/MP-RAGE/2007-05-25_07_12_36.0/I901",
            "002_S_0295/MP-RAGE/2008-07-23_14_51_41.0/I31",
            "941_S_10001/Spatially_Normalized,_Masked_T1/2022-01-01_10_00_00.0/I40",
            "941_S_10001/3-plane_localizer/2022-01-01_10_00_00.0/I41",
            "941_S_10001/Axial_T2-FLAIR/2022-01-01_10_00_00.0/I42",
            "941_S_10001/MP-RAGE/2023-01-01_10_00_00.0/I43",
        )
    ]
    source = read(*scans, table=ADNI_TABLE)
    assert subjects(source) == {
        ("002_S_0295", "CN"): 2,
        ("002_S_0295", "MCI"): 1,
        ("941_S_10001", "AD"): 1,
    }
    assert left_out(source, "no row") == [scans[6].rstrip("/")]


def test_a_visits_own_row_comes_before_rows_that_name_no_image(read):
    table = "PTID,IMAGEUID,DX\n002_S_0295,1,CN\n002_S_0295,,MCI\n"
    source = read("002_S_0295/MPR/I1/a.nii", "002_S_0295/MPR/I2/a.nii", table=table)
    assert list(source.scans) == ["002_S_0295/MPR/I1/a.nii"]
    assert source.left_out == [
        ("file", "002_S_0295/MPR/I2/a.nii", "having conflicting labels in t")
    ]


@pytest.mark.parametrize("column", ["group", "diagnosis", "diagnosis_bl"])
def test_bids_with_sessions(read, column):
    table = f"participant_id\tage\t{column}\nsub-01\t89+\tAD\nsub-02\tn/a\tCN\nsub-03\t70\tn/a\n"
    source = read(
        *(f"ds/sub-01/ses-{s}/anat/sub-01_ses-{s}_T1w.nii.gz" for s in ("M00", "M12")),
        *(f"ds/sub-0{n}/anat/sub-0{n}_{kind}.nii.gz" for n in (2, 3) for kind in ("T1w", "T2w")),
        "ds/derivatives/sub-02/anat/sub-02_desc-preproc_T1w.nii.gz",
        files={"ds/participants.tsv": table.encode(), "ds/README": b"A study"},
    )
    assert subjects(source) == {("sub-01", "AD"): 2, ("sub-02", "CN"): 1}
    assert left_out(source, "no rating") == ["sub-03"]
    assert len(left_out(source, "BIDS files")) == len(source.left_out) - 1 == 3


def test_one_studys_participants_do_not_label_anothers(read):
    tables = {
        f"{study}/participants.tsv": f"participant_id\tgroup\nsub-01\t{group}\n".encode()
        for study, group in (("a", "AD"), ("b", "CN"))
    }
    with pytest.raises(UserError, match="may not describe b/sub-01"):
        read(*(f"{study}/sub-01/anat/sub-01_T1w.nii" for study in "ab"), files=tables)


@pytest.mark.parametrize(
    "scans",
    [
        ("train/AD/{}.nii", "test/AD/{}.nii"),
        ("AD/{}.nii.gz", "AD/{}_rescan.nii.gz"),
        ("AD/{}/a.nii", "AD/{}/b/"),
        ("AD/visit1/{}.nii", "AD/visit2/{}.nii"),
        ("AD/{}_baseline_t1.nii", "AD/{}_2020-01-31_t1.nii"),
        ("AD/OAS3000{}_MR_d0129.nii", "AD/OAS3000{}_MR_d0757.nii"),
        ("AD/sub-0{}_a.png", "AD/SUB-{}_b.png"),
        ("AD/sub-002_S_000{}.png", "AD/002_s_000{}.png"),
    ],
)
def test_two_scans_of_a_person_have_one_name(read, scans):
    paths = [scan.format(1) for scan in scans] + [s.format(2).replace("AD", "CN") for s in scans]
    paths += [scan.format(3) for scan in scans]
    assert list(subjects(read(*paths)).values()) == [2, 2, 2]


@pytest.mark.parametrize("header", ["path,label,subject", "path,label,unused"])
def test_sessions_in_a_table_are_one_person(read, header):
    table = f"{header}\np1/visit1/a.nii,AD,sub-1_ses-1\np1/visit2/a.nii,AD,sub-1_ses-2\n"
    assert list(subjects(read("p1/visit1/a.nii", "p1/visit2/a.nii", table=table)).values()) == [2]


NUMBERED = "subject,label\n1,CN\n2,AD\n3,MCI\n"


def test_namesakes_at_different_visits_may_be_one_person(read):
    assert len(subjects(read("CN/p1_visit1.nii", "AD/p1_visit1.nii"))) == 2
    with pytest.raises(UserError, match="may be one person"):
        read("CN/p2_visit1.nii", "AD/p2_visit2.nii")


@pytest.mark.parametrize(
    "visits", [("ses-pre", "ses-post"), ("ses-baseline", "ses-12m"), ("visit2", "visit10")]
)
def test_a_changed_diagnosis_is_kept_in_order(read, visits):
    first, later = (f"sub-01_{visit}.nii" for visit in visits)
    (subject,) = read(f"CN/{first}", f"AD/{later}").subjects
    assert [(one.name, one.label) for one in subject.visits] == [
        (visits[0], "CN"),
        (visits[1], "AD"),
    ]


def test_a_studys_table_labels_its_bids_copy(read):
    files = (f"sub-{name}/anat/sub-{name}_T1w.nii" for name in ("OAS10001", "ADNI002S0295"))
    source = read(*files, table="subject,cdr\nOAS1_0001_MR1,0\n002_S_0295,3\n")
    assert subjects(source) == {
        ("OAS1_0001", "NonDemented"): 1,
        ("002_S_0295", "SevereDemented"): 1,
    }
    assert possible_tasks(source.images["label"]) == ["binary"]


def test_predict_takes_only_the_t1_from_one_persons_folder(tmp_path):
    for contrast in ("T1w", "FLAIR"):
        write(tmp_path, scan_files(f"sub-01/anat/sub-01_{contrast}.nii"))
    assert [scan.place.name for scan in find_scans([tmp_path / "sub-01"])] == ["sub-01_T1w.nii"]


def test_slice_numbers_are_not_taken_for_people(read):
    source = read(*(f"{p}/{n}.png" for p in ("001", "002", "009") for n in (2, 3)), table=NUMBERED)
    assert subjects(source) == {("1", "CN"): 2, ("2", "AD"): 2}
    assert left_out(source, "no row") == ["009/2.png", "009/3.png"]


@pytest.mark.parametrize(
    "paths", [("case1/3.png", "case2/3.png"), ("0/1_a.png", "1/2_a.png", "1/3_a.png")]
)
def test_numbers_that_may_not_be_people_are_refused(read, paths):
    with pytest.raises(UserError, match="Give the table a path column"):
        read(*paths, table=NUMBERED)


def test_an_anonymised_patient_id_does_not_label_everyone(read):
    with pytest.raises(UserError, match="could belong to 1 or to 2"):
        read(files=scan_files("1/t1/", "1") | scan_files("2/t1/", "1"), table=NUMBERED)


def test_dicom_headers_name_people(read):
    files = scan_files("AD/a/", "p1") | scan_files("AD/b/", "p1") | scan_files("CN/c/", "p2")
    source = read(files=files)
    found = {(source.patient_ids[name], label): n for (name, label), n in subjects(source).items()}
    assert found == {("p1", "AD"): 2, ("p2", "CN"): 1}


def test_sites_are_not_taken_for_classes(read):
    with pytest.raises(UserError, match="unclear which folders"):
        read("north/AD/1.nii", "north/CN/2.nii", "south/CN/3.nii")


def test_a_name_that_starts_with_a_backslash_has_no_row(read):
    source = read("a/1.png", "\\2.png", table="path,label\na,AD\n")
    assert left_out(source, "no row") == ["\\2.png"]


def test_a_file_without_a_suffix_is_not_dropped_in_silence(read):
    assert left_out(read("AD/1.png", "AD/2"), "no format") == ["AD/2"]


def parquet_of(files, **columns):
    images = [{"bytes": content, "path": path.split("/")[-1]} for path, content in files.items()]
    names = {"info": {"features": {"label": {"names": ["Mild_Demented", "Non_Demented"]}}}}
    table = pa.table({"image": images, **columns}, metadata={"huggingface": json.dumps(names)})
    pq.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


def test_parquet_keeps_ids_in_names_and_takes_other_label_columns(tmp_path):
    files = {path: scan_files(path)[path] for path in OASIS_JPEGS}
    write(tmp_path, {"a.parquet": parquet_of(files, CDR=[0, 0, 0.5])})
    assert subjects(read_source(*unpack(tmp_path / "a.parquet", tmp_path))) == OASIS_SUBJECTS


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    return {
        f"{label}/sub-{subject}_{level}.png": encode(pixels)
        for subject, label in enumerate(["MildDemented", "NonDemented"] * 2)
        for level, pixels in enumerate(phantom_head(label, 3, rng))
    }


def test_clutter_spaces_and_accents_change_nothing(tmp_path, cohort):
    plain = read_source(write(tmp_path / "plain", cohort), None)
    files = {f"set/{path}": content for path, content in cohort.items()} | CLUTTER
    files |= {"set/NonDemented/Icon\r": b"", "set/NonDemented/@eaDir/1.jpg": b"x"}
    messy = read_source(write(tmp_path / "Données d'été", files) / "set", None)
    assert hash_table(messy.images) == hash_table(plain.images)
    assert messy.left_out == messy.notes == []


@pytest.mark.parametrize("suffix", ["zip", "tar.gz", "parquet"])
def test_packed_data_is_audited(tmp_path, cohort, suffix):
    if suffix == "parquet":
        content = parquet_of(cohort, label=[int("Non" in path) for path in cohort])
    else:
        content = packed({f"Jeu été/{p}": file for p, file in cohort.items()} | CLUTTER, suffix)
    data = write(tmp_path, {f"mes données.{suffix}": content}) / f"mes données.{suffix}"
    manifest = ad_ray.audit(data, tmp_path / "out").table("manifest")
    assert Counter(zip(manifest["subject"], manifest["label"], strict=True)) == {
        (f"sub-{n}", label): 3 for n, label in enumerate(["MildDemented", "NonDemented"] * 2)
    }
    assert read_csv(tmp_path / "out/left-out.csv") == []


def test_the_real_oasis_export_agrees_with_its_table(real_data):
    table = real_data / "oasis-1/oasis_cross-sectional.csv"
    stage = dict(zip(("0", "0.5", "1", "2"), STAGES, strict=True))
    rated = {(row["ID"][:9], stage[row["CDR"]]) for row in read_csv(table) if row["CDR"]}
    by_folder, by_table = (read_source(real_data / "oasis-jpeg-sample", t) for t in (None, table))
    assert len(subjects(by_folder)) == 35 and len(by_folder.images) == 489
    assert subjects(by_table) == {one: n for one, n in subjects(by_folder).items() if one in rated}
    # The export calls six unrated young adults healthy; the table does not.
    unrated = {(name, "NonDemented") for name in left_out(by_table, "no rating")}
    assert len(unrated) == 6 and unrated == subjects(by_folder).keys() - rated


def test_subjects_have_visits_in_order_and_each_gives_its_images_their_covariates(tmp_path):
    paths = [f"sub-{n}/ses-{v}/anat/sub-{n}_ses-{v}_T1w.nii" for n, v in ((1, 10), (1, 2), (2, 2))]
    paths.append(paths[1].replace("_T1w", "_run-2_T1w"))
    write(tmp_path / "data", {k: v for path in paths for k, v in scan_files(path).items()})
    rows = ["subject,session_id,label,age", "sub-1,ses-10,AD,78", "sub-1,ses-2,AD,70"]
    (tmp_path / "labels.csv").write_text("\n".join([*rows, "sub-2,ses-2,CN,"]))
    source = read_source(tmp_path / "data", tmp_path / "labels.csv")

    visits = {
        subject.name: [(v.label, v.covariates.age, len(v.scans)) for v in subject.visits]
        for subject in source.subjects
    }
    assert visits == {"sub-1": [("AD", 70, 2), ("AD", 78, 1)], "sub-2": [("CN", None, 1)]}
    ages = source.images.groupby("path")["age"].first()
    np.testing.assert_array_equal(ages[paths], [78, 70, np.nan, 70])
    assert set(replace(source, subjects=source.subjects[1:]).images["path"]) == {paths[2]}

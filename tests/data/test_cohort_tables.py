"""The cohorts' own tables give each scan the label and age of its visit. Values are invented."""

import csv
import io
from contextlib import suppress
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from archive_helpers import write
from helpers import encode
from hypothesis import given, settings
from hypothesis import strategies as st
from volume_helpers import dicom_bytes, dicom_slices, nifti_bytes

from ad_ray.data.classes import control_class, ordered, standard_names
from ad_ray.data.formats.reading import peek
from ad_ray.data.scan_rows import rows_from_table
from ad_ray.data.source import hash_table, read_source
from ad_ray.data.tables.cells import TextTable
from ad_ray.data.tables.dates import read_days
from ad_ray.data.tables.numbers import numbers_in
from ad_ray.errors import UserError

NONE, VERY_MILD, MILD = "NonDemented", "VeryMildDemented", "MildDemented"


def voxels(name):
    return np.random.default_rng(list(name.encode())).integers(0, 255, (16, 16, 8), np.uint8)


def content_of(path):
    return encode(voxels(path)[..., 0]) if path.endswith(".png") else nifti_bytes(voxels(path))


def series(folder, patient="p1", **values):
    slices = dicom_slices(voxels(folder), patient)
    for tags in slices:
        tags.update(values)
    return {f"{folder}/{number}.dcm": dicom_bytes(tags) for number, tags in enumerate(slices)}


@pytest.fixture
def read(tmp_path):
    def read(paths, table=None, files=None, **options):
        root = write(tmp_path / "data", {path: content_of(path) for path in paths} | (files or {}))
        if table:
            (tmp_path / "t").write_text(table)
        return read_source(root, table and tmp_path / "t", **options)

    return read


def described(source, paths, *columns):
    """For each path its label and age, or other columns; None if it is left out."""
    scans = source.images.drop_duplicates("path").set_index("path")
    scans = scans[list(columns or ["label", "age"])].astype(object).replace({np.nan: None})
    return [tuple(scans.loc[path]) if path in scans.index else None for path in paths]


def reasons(source):
    return {one.name: one.reason for one in source.left_out if one.kind != "row"}


OASIS_2 = """Subject ID,MRI ID,Group,Visit,M/F,Age,MMSE,CDR
OAS2_9001,OAS2_9001_MR1,Converted,1,F,70,29,0
OAS2_9001,OAS2_9001_MR3,Converted,3,F,75,24,0.5
OAS2_9001,OAS2_9001_MR4,Converted,4,F,77,,
OAS2_9002,OAS2_9002_MR1,Demented,1,M,80,,1
"""
OASIS_2_SCANS = [
    f"OAS2_900{session}/RAW/mpr-1.nii" for session in ("1_MR1", "1_MR3", "1_MR4", "2_MR1", "2_MR2")
]


@pytest.mark.parametrize("dropped", [[], ["MRI ID"], ["Visit", "Subject ID"]])
def test_oasis_2_gives_each_visits_rating_and_not_its_group(read, dropped):
    table = pd.read_csv(io.StringIO(OASIS_2)).drop(columns=dropped).to_csv(index=False)
    source = read(OASIS_2_SCANS, table)
    assert described(source, OASIS_2_SCANS, "subject", "visit", "label", "age") == [
        ("OAS2_9001", "MR1", NONE, 70),
        ("OAS2_9001", "MR3", VERY_MILD, 75),
        None,
        ("OAS2_9002", "MR1", MILD, 80),
        None,
    ]
    assert list(reasons(source).values()) == ["having no rating in t", "having no row in t"]


OASIS_3_SCANS = [
    f"OAS39001_MR_{day}/anat1/sub-OAS39001_ses-{day}_T1w.nii"
    for day in ("d0073", "d0690", "d0943", "d0944")
]


@pytest.mark.parametrize(
    "table",
    [
        "OASISID,OASIS_session_label,days_to_visit,age at visit,CDRSUM,CDRTOT,dx1\n"
        "OAS39001,OAS39001_UDSb4_d0000,0,65,0,0,Cognitively normal\n"
        "OAS39001,OAS39001_UDSb4_d0700,700,66.92,,,.\n"
        "OAS39001,OAS39001_UDSb4_d0763,763,67.09,2,0.5,AD Dementia\n"
        "OAS39002,OAS39002_UDSb4_d-39520,-39520,-47.25,0,0,Cognitively normal\n",
        "OASISID,days_to_visit,age at visit,CDRTOT\nOAS39001,0,65,0\nOAS39001,763,67.09,0.5\n"
        'OAS39001,"2,073",70.7,1\n',
        "ADRC_ADRCCLINICALDATA ID,Subject,Date,Age,ageAtEntry,cdr\n"
        "OAS39001_ClinicalData_d0000,OAS39001,,,65,0\n"
        "OAS39001_ClinicalData_d0763,OAS39001,,,65,0.5\n",
    ],
)
def test_oasis_3_takes_the_nearest_rating_within_the_window(read, table):
    source = read(OASIS_3_SCANS, table)
    expected = [(NONE, 65.2), (VERY_MILD, 66.89), (VERY_MILD, 67.58), None]
    assert described(source, OASIS_3_SCANS) == expected
    assert reasons(source) == {OASIS_3_SCANS[3]: "having no rating within 180 days in t"}
    assert source.matching_days == 180
    assert "3 of them, at most 180 days away" in source.notes[-1]


ADNI_SCANS = [
    f"ADNI/002_S_9001/{description}/{day}_08_20_30.0/I{image}/ADNI_S1_I{image}.nii"
    for description, day, image in (
        ("MPRAGE", "2006-04-18", 10),
        ("MPRAGE_Repeat", "2006-04-18", 11),
        ("MPRAGE", "2008-04-17", 30),
        ("MPRAGE", "2012-04-17", 50),
        ("MPRAGE", "2015-01-01", 70),
    )
]
ADNIMERGE = """RID,PTID,VISCODE,EXAMDATE,DX_bl,AGE,PTGENDER,MMSE,IMAGEUID,DX,EXAMDATE_bl,Years_bl
9001,002_S_9001,bl,2006-05-09,SMC,74.5,Female,29,10,NL,2006-05-09,0
9001,002_S_9001,m18,2007-11-20,SMC,74.5,Female,28,,NL,2006-05-09,1.533
9001,002_S_9001,m24,2008-05-08,SMC,74.5,Female,-1,333,NL to MCI,2006-05-09,2
9001,002_S_9001,m66,2012-03-01,SMC,74.5,Female,22,,MCI to Dementia,2006-05-09,5.812
9001,002_S_9001,m72,2012-04-17,SMC,74.5,Female,21,50,,2006-05-09,5.941
"""


@pytest.mark.parametrize("dropped", [[], ["Years_bl", "EXAMDATE_bl", "DX_bl"], ["PTID"]])
def test_adnimerge_counts_age_from_baseline(read, dropped):
    table = pd.read_csv(io.StringIO(ADNIMERGE)).drop(columns=dropped).to_csv(index=False)
    source = read(ADNI_SCANS, table)
    assert described(source, ADNI_SCANS, "subject", "visit", "label", "age") == [
        *[("002_S_9001", "bl", "NL", 74.44)] * 2,
        ("002_S_9001", "m24", "MCI", 76.44),
        ("002_S_9001", "m66", "Dementia", 80.44),
        None,
    ]
    assert source.numbers("AGE")[ADNI_SCANS[2]] == 76.44
    assert source.table["mmse"][ADNI_SCANS[:4]].tolist() == ["29", "29", "", "22"]


def test_adnimerge_labels_a_bids_copy_by_its_visit_codes(read):
    scans = [
        f"sub-ADNI002S9001/ses-{month}/anat/sub-ADNI002S9001_ses-{month}_T1w.nii"
        for month in ("M000", "M024", "M036")
    ]
    assert described(read(scans, ADNIMERGE), scans) == [("NL", 74.5), ("MCI", 76.5), None]


DXSUM = """Phase,ID,RID,PTID,VISCODE,VISCODE2,EXAMDATE,DXCHANGE,DXCURREN,DIAGNOSIS
ADNI1,1,9001,002_S_9001,bl,bl,5/9/2006,-4,1,
ADNIGO,2,9001,002_S_9001,m24,m24,5/28/2008,4,-4,
ADNI2,3,9001,002_S_9001,v06,m72,3/1/2012,,,3
ADNI3,4,9001,002_S_9001,init,m108,1/2/2015,,,10
"""


def test_dxsum_has_a_code_for_each_phase(read):
    source = read(ADNI_SCANS, DXSUM)
    labels = [("CN",), ("CN",), ("MCI",), ("Dementia",), None]
    assert described(source, ADNI_SCANS, "label") == labels
    assert "DIAGNOSIS 10" in source.notes[0]


COLLECTION = """"Image Data ID","Subject","Group","Sex","Age","Visit","Acq Date"
"I10","002_S_9001","SMC","F","74","sc","4/10/2006"
"I11","002_S_9001","SMC","F","74","sc","4/10/2006"
"I99","002_S_9002","CN","F","0","sc","5/6/2006"
"""


def test_the_collection_table_may_have_faults_in_rows_that_no_scan_needs(read):
    source = read(ADNI_SCANS[:2], COLLECTION)
    assert described(source, ADNI_SCANS[:2], "visit", "label", "age") == [("sc", "CN", 74.02)] * 2
    assert reasons(read(ADNI_SCANS, COLLECTION)) == dict.fromkeys(
        ADNI_SCANS[2:], "having no rating within 180 days in t"
    )


def test_unclear_dates_that_a_scan_needs_are_refused(read):
    with pytest.raises(UserError, match=r"line 2: the date '5/9/2006' may have the day or the"):
        read(ADNI_SCANS, DXSUM.replace("5/28", "5/8"))


def test_a_row_of_totals_is_no_subject(read):
    assert len(read(OASIS_2_SCANS, OASIS_2 + "Total,,,9,,302,53,1.5\n").scans) == 3


def test_a_table_of_ages_alone_needs_class_folders(read):
    table = "subject,age,Diagnose\np1,70,AD\np2,80,CN\n"
    assert described(read(["AD/p1.nii"], table), ["AD/p1.nii"]) == [("AD", 70)]
    with pytest.raises(UserError, match="t has no label column"):
        read(["p2.nii"], table)


def bids(sessions, participants="participant_id\tsex\tdiagnosis_sc\nsub-01\tF\tCN\n"):
    files = {"participants.tsv": participants, "sub-01/sub-01_sessions.tsv": sessions}
    return {name: text.encode() for name, text in files.items() if text}


BIDS_SCANS = [f"sub-01/ses-{s}/anat/sub-01_ses-{s}_T1w.nii" for s in ("M000", "M012", "M024")]
SESSIONS = "session_id\tage\tdiagnosis\nses-M000\t70\tCN\nses-M012\t71\tAD\nses-M024\t72\tn/a\n"
BY_SESSION = [("CN", 70), ("AD", 71), None]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (bids(SESSIONS), BY_SESSION),
        (bids(SESSIONS, ""), BY_SESSION),
        (bids(SESSIONS, "participant_id\tage\tdiagnosis\nsub-01\t70\tCN\n"), BY_SESSION),
        (
            {"sessions.tsv": b"participant_id\tsession_id\tcdr\nsub-01\tses-M012\t0\n"},
            [None, (NONE, None), None],
        ),
        (
            bids(
                "session_id\tacq_time\nses-M000\t1901-01-05T10:00:00\nses-M012\t1902-01-05\n",
                "participant_id\tage\tgroup\nsub-01\t70\tAD\n",
            ),
            [("AD", 70), ("AD", 71), ("AD", None)],
        ),
    ],
)
def test_bids_sessions_are_joined_to_their_participants(read, files, expected):
    assert described(read(BIDS_SCANS, files=files), BIDS_SCANS) == expected


def test_naming_participants_also_reads_the_sessions(read, tmp_path):
    read(BIDS_SCANS, files=bids(SESSIONS))
    source = read_source(tmp_path / "data", tmp_path / "data/participants.tsv")
    assert described(source, BIDS_SCANS) == BY_SESSION
    assert set(source.images["sex"]) == {"F"}


@pytest.mark.parametrize("age", ["0", "-3", "121", "999", "1950"])
def test_an_impossible_age_names_its_row(read, age):
    with pytest.raises(UserError, match=f"sub-01_sessions.tsv, line 3: the age {age} is imposs"):
        read(BIDS_SCANS, files=bids(SESSIONS.replace("71", age)))


@pytest.mark.parametrize(
    ("visits", "paths"),
    [
        (("1", "2"), ("p1/visit1/a.nii", "p1/visit2/a.nii")),
        (("V1", "V2"), ("p1_v01.nii", "p1_v02.nii")),
        (("bl", "m12"), ("p1/baseline/2.png", "p1/M12/1.png")),
    ],
)
def test_a_visit_column_is_matched_to_the_paths(read, visits, paths):
    table = "subject,visit,label,age\np1,{},CN,70\np1,{},AD,72\n".format(*visits)
    assert described(read(paths, table), paths) == [("CN", 70), ("AD", 72)]


def test_a_scan_of_no_known_visit_takes_no_other_visits_age(read):
    source = read(["p1.nii"], "subject,visit,label,age,mmse\np1,1,CN,70,29\np1,2,CN,78,26\n")
    assert described(source, ["p1.nii"]) == [("CN", None)]
    assert "which visit" in source.notes[0] and "mmse" not in source.table


def test_a_visit_is_an_occasion_and_not_a_file_name(read):
    paths = [f"CN/sub-01/{folder}I{n}.png" for folder in ("visit1/", "visit2/") for n in (1, 2)]
    source = read([*paths, "AD/sub-02/I1.png", "AD/sub-02/I2.png"])
    assert {one.name: [(v.name, len(v.scans)) for v in one.visits] for one in source.subjects} == {
        "sub-01": [("visit1", 2), ("visit2", 2)],
        "sub-02": [("", 2)],
    }


def test_two_labels_need_two_occasions(read):
    table = "path,subject,label,age\na.png,s,CN,70\nb.png,s,AD,72\nc.png,s,CN,72\n"
    source = read(["a.png", "b.png", "c.png"], table + "d.nii,t,CN,\ne.nii,t,AD,\n")
    assert reasons(source) == dict.fromkeys(["b.png", "c.png"], "having conflicting labels")
    source = read(["d.nii", "e.nii"], table + "d.nii,t,CN,\ne.nii,t,AD,\n")
    assert described(source, ["d.nii", "e.nii"], "visit", "label") == [("1", "CN"), ("2", "AD")]


@pytest.mark.parametrize(
    ("values", "age"),
    [
        ({"PatientAge": "071Y"}, 71),
        ({"PatientBirthDate": "19400603", "StudyDate": "20110602"}, 70),
        ({"PatientBirthDate": "19400101", "StudyDate": "20110602"}, None),
        ({"PatientAge": "041Y", "PatientBirthDate": "19700101"}, None),
        ({"PatientAge": "000Y"}, None),
        ({"PatientAge": "071D"}, None),
        ({}, None),
    ],
)
def test_a_headers_age_is_used_unless_it_is_a_stand_in(values, age):
    assert peek(series("a", **values)["a/0.dcm"]).age == age


def test_headers_give_the_day_the_scanner_and_any_missing_age(read):
    machine = {"Manufacturer": "SIEMENS", "MagneticFieldStrength": 2.89, "PatientAge": "060Y"}
    files = series("a", StudyDate="20120302", **machine) | series("b", StudyDate="20100302")
    table = "subject,date,label,age\np1,2010-03-02,CN,58\np1,2012-02-01,AD,\n"
    assert described(read([], table, files), "ba", "visit", "label", "age", "scanner") == [
        ("1", "CN", 58, ""),
        ("2", "AD", 60, "SIEMENS 2.9T"),
    ]


def test_further_controls_join_the_control_class(read):
    assert standard_names(["SMC", "NL", "AD", "cu"]) == ["NL", "NL", "AD", "NL"]
    assert standard_names(["SMC", "SMC", "CN"]) == ["CN"] * 3
    assert (ordered(["AD", "CU"]), control_class(["AD", "CN", "SMC"])) == (["CU", "AD"], 1)
    assert (control_class(["NL", "AD"]), control_class(["AD", "NL"], further=False)) == (0, None)
    source = read(["NL/CN/a.nii", "NL/SMC/b.nii", "NL/CN/c.nii", "NL/AD/d.nii"])
    assert source.images.groupby("label")["subject"].nunique().to_dict() == {"AD": 1, "CN": 3}


def test_visits_and_covariates_are_not_in_the_hash(read):
    images = read(OASIS_2_SCANS, OASIS_2).images
    assert hash_table(images) == hash_table(images.assign(visit="", age=1.0, scanner="x"))


def test_a_target_needs_no_label_column(read):
    table = pd.read_csv(io.StringIO(OASIS_2))[["MRI ID", "MMSE"]].to_csv(index=False)
    source = read(OASIS_2_SCANS[:3], table, target="mmse")
    assert described(source, OASIS_2_SCANS[:3], "label") == [("29.0",), ("24.0",), None]
    assert list(reasons(source).values()) == ["having no value of mmse in t"]
    by_age = read(ADNI_SCANS, ADNIMERGE, target="AGE")
    assert described(by_age, ADNI_SCANS[2:], "label") == [("76.44",), ("80.44",), None]


@pytest.mark.parametrize(
    ("table", "target", "cause"),
    [
        (OASIS_2, "moca", "no column 'moca', only subjectid"),
        (OASIS_2, "M/F", "line 2: the mf 'F' is not a number"),
        (None, "mmse", "needs a --labels table"),
    ],
)
def test_a_target_that_cannot_be_read_is_named(read, table, target, cause):
    with pytest.raises(UserError, match=cause):
        read(OASIS_2_SCANS, table, target=target)


def test_a_columns_commas_are_read_as_a_whole():
    assert numbers_in(["1,046", "0,883"], "asf") == [1.046, 0.883]
    assert numbers_in(["1,987.5", "1,100", "987"], "etiv") == [1987.5, 1100, 987]
    with pytest.raises(UserError, match="decimals or thousands"):
        numbers_in(["1,987", "987"], "etiv")


@pytest.mark.parametrize(
    "table",
    [
        "subject,session,age\np1,ses-1,70\np1,ses-2,72\n",
        "path,age\np1/ses-1/a.png,70\np1/ses-2,72\n",
    ],
)
def test_scans_to_be_answered_get_their_ages_without_labels(tmp_path, table):
    (tmp_path / "t").write_text(table)
    files = [tmp_path / f"scans/{folder}/a.png" for folder in ("p1/ses-1", "p1/ses-2", "p2")]
    rows = rows_from_table(tmp_path / "t", [(file, [file]) for file in files])
    assert [row[1:] for row in rows] == [("ses-1", 70), ("ses-2", 72), ("", None)]
    with pytest.raises(UserError, match="no row for any of these scans"):
        rows_from_table(tmp_path / "t", [(files[2], files[2:])])


def days_of(cells):
    rows = [(line, {"date": cell}) for line, cell in enumerate(cells, 2)]
    return read_days(TextTable("t", ["date"], rows), "date")


@settings(max_examples=60)
@given(
    st.lists(st.dates(date(1970, 1, 1), date(2040, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(
        ["%Y-%m-%d %H:%M:%S", "%m/%d/%Y", "%d/%m/%y", "%d.%m.%Y", "%d-%b-%y", "%Y%m%d", "%m-%d-%Y"]
    ),
)
def test_dates_are_read_rightly_or_called_unclear(dates, form):
    try:
        assert days_of([one.strftime(form) for one in dates]) == [d.toordinal() for d in dates]
    except UserError as error:
        assert "month first" in str(error) and all(one.day <= 12 for one in dates)


@settings(max_examples=100)
@given(st.lists(st.text("0123456789/-.: T٣", max_size=11), max_size=3))
def test_any_text_is_a_date_or_refused(cells):
    with suppress(UserError):
        assert len(days_of(cells)) == len(cells)


@settings(max_examples=25)
@given(st.permutations(range(5)), st.integers(-250, 950))
def test_the_nearest_rating_is_found_in_any_order(tmp_path_factory, order, day):
    folder, start, rated = (
        tmp_path_factory.mktemp("order"),
        date(2010, 1, 1),
        [0, 90, 180, 700, 5000],
    )
    paths = [f"p{n}/{start + timedelta(own)}/a.png" for n, own in enumerate([0, day])]
    rows = [(f"p{n}", start + timedelta(rated[k]), f"c{rated[k]}") for n in (0, 1) for k in order]
    with (folder / "t").open("w") as file:
        csv.writer(file).writerows([("subject", "visit date", "label"), *rows])
    source = read_source(write(folder / "data", {p: content_of(p) for p in paths}), folder / "t")
    nearest = min(rated, key=lambda one: abs(one - day))
    expected = (f"c{nearest}",) if abs(nearest - day) <= 180 else None
    assert described(source, paths, "label") == [("c0",), expected]


@pytest.mark.parametrize("others", [[], ["p02/2021-03-04/scan.nii"]])
def test_a_scan_called_t1_is_not_taken_for_the_timepoint_t1(read, others):
    paths = [f"p01/{year}-03-04/T1.nii" for year in (2020, 2021, 2022)]
    table = "subject,timepoint,scan_date,label,age\np02,T0,2021-03-04,CN,60\n" + "".join(
        f"p01,T{n},{2020 + n}-03-04,{label},{70 + n}\n"
        for n, label in enumerate(["CN", "CN", "AD"])
    )
    assert described(read(paths + others, table), paths) == [("CN", 70), ("CN", 71), ("AD", 72)]


def test_a_word_that_every_path_has_names_no_visit(read):
    paths = [f"p01/{visit}/T1.nii" for visit in ("T0", "T2")]
    table = "subject,timepoint,label,age\np01,T0,CN,70\np01,T1,MCI,71\np01,T2,AD,72\n"
    assert described(read(paths, table), paths) == [("CN", 70), ("AD", 72)]


@pytest.mark.parametrize(
    "visits", [("ses-M00", "ses-M48"), ("2016-03-04", "2020-03-04"), ("ses-d0100", "ses-d1561")]
)
def test_a_subjects_one_age_grows_with_the_time_between_scans(read, visits):
    paths = [f"sub-01/{visit}/scan.nii" for visit in visits]
    source = read(paths, "subject,label,age\nsub-01,CN,70\n")
    assert described(source, paths) == [("CN", 70), ("CN", 74)]

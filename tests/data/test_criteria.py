"""`--where` and `--exclude`: who is left out, and what is refused."""

import operator
import shutil

import numpy as np
import pandas as pd
import pytest
from cohorts import CONTROL, PATIENT, write_study
from hypothesis import given, settings
from hypothesis import strategies as st
from volume_helpers import dicom_bytes, dicom_slices

from ad_ray.api.options import make_criteria
from ad_ray.data.conditions import parse_condition
from ad_ray.data.source import read_source
from ad_ray.errors import UserError
from ad_ray.storage import write_bytes

COMPARISONS = {"=": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
PIECES = [*COMPARISONS, *"'\"()_,.+- \n\0≥²٣", "age", "60", "nan", "1e999", "2020-01-31", "and"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return write_study(folder, {CONTROL: 5, PATIENT: 4}, slices=2, visits=2)


def chosen(study, labels=None, data=None, **options):
    choose = make_criteria(options).apply
    return read_source(data or study.data, labels or study.labels, choose=choose)


def saved(folder, name, table):
    pd.DataFrame(table).to_csv(folder / name, index=False)
    return folder / name


@pytest.mark.parametrize(
    ("text", "cells", "expected"),
    [
        ("age>=60", ["60", "59.9", "100", ""], [True, False, True, None]),
        (" Age ≥ 60,5 ", ["60,4", "61"], [False, True]),
        ("cdr==.5", ["0,5", "0.50", "5"], [True, True, False]),
        ("asf<1.1", ["1,046", "0,883", "1,2"], [True, True, False]),
        ("icv>1500", ["1,501.5", "999"], [True, False]),
        ("M/F='f'", ["F", "M"], [True, False]),
        ("site != New  York", ["new york", "Paris", ""], [False, True, None]),
        ("site=7", ["007", "north"], [True, False]),
        ("site=1_1", ["11", "1_1"], [False, True]),
        ("date<2010-02-01", ["2010-01-31 00:00:00", "2010-02-01"], [True, False]),
    ],
)
def test_a_condition_compares_numbers_dates_or_text(text, cells, expected):
    assert parse_condition(text).test(cells) == expected


@pytest.mark.parametrize(
    ("text", "cells", "message"),
    [
        ("age", [], "put quotes around it"),
        ("age>=", [], "a column, a comparison and a value"),
        ("age=>60", [], "must be one of"),
        ("age>60 and sex=F", [], "once for each"),
        ("60<age", [], "followed by a number"),
        ("age>nan", [], "followed by a number"),
        ("age>30+30", [], "followed by a number"),
        ("etiv>1,500", [], "no comma"),
        ("etiv>1500", ["1,987", "999"], "decimals or thousands"),
        ("mmse>20", ["30", "refused"], "'refused'"),
        ("date>2010-01-01", ["01/02/2010"], "'01/02/2010'"),
        ("sex!=femal", ["F", "M"], "only F, M"),
    ],
)
def test_an_unclear_condition_is_refused(text, cells, message):
    with pytest.raises(UserError, match=message):
        parse_condition(text).test(cells)


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=6), st.text(max_size=5))
def test_any_text_is_refused_or_read_back_as_it_prints(pieces, cell):
    for text in ("".join(pieces), "a=" + "".join(pieces)):
        try:
            condition = parse_condition(text)
            outcomes = condition.test([cell, condition.value])
        except UserError:
            continue
        assert outcomes[1] == (condition.comparison in ("=", "<=", ">="))
        assert parse_condition(str(condition)).comparison == condition.comparison


@given(st.sampled_from([*COMPARISONS]), *[st.floats(allow_nan=False, allow_infinity=False)] * 2)
def test_numbers_compare_as_in_python(sign, cell, value):
    expected = getattr(operator, COMPARISONS[sign])(cell, value)
    assert parse_condition(f"x{sign}{value}").test([str(cell)]) == [expected]


def test_each_visit_is_judged_by_its_own_row_and_every_scan_is_accounted_for(study):
    table = study.table
    age = sorted(table.loc[table["visit"] == "ses-2", "age"])[4]
    source = chosen(study, where=[f"age>={age}", "site=North"])
    expected = table[(table["age"] >= age) & (table["site"] == "north")]
    assert set(source.images["path"]) == set(expected["path"]) != set()
    gone = {one.name for one in source.left_out}
    accounted = table["path"].isin(gone) | table["subject"].isin(gone)
    assert (accounted != table["path"].isin(expected["path"])).all()
    assert {one.kind for one in source.left_out} == {"file", "person"}


def test_a_missing_value_meets_no_condition_and_has_its_own_reason(study, tmp_path):
    mmse = study.table["subject"].map({"phantom-000": "n/a", "phantom-001": "12"}).fillna("29")
    labels = saved(tmp_path, "mmse.csv", study.table.assign(MMSE=mmse))
    source = chosen(study, labels, where=["mmse!=12", "age<120"])
    assert {one.name: one.reason for one in source.left_out} == {
        "phantom-000": "having no mmse for --where mmse!=12",
        "phantom-001": "not meeting --where mmse!=12",
    }
    assert "Every scan meets --where age<120." in source.notes


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (["aeg>60"], "Did you mean age"),
        (["mmse>20"], "The columns are path, label"),
        (["age>70", "age<=70"], "Every scan is left out, not meeting --where age<=70, or"),
    ],
)
def test_a_wrong_column_or_an_empty_study_is_refused(study, where, message):
    with pytest.raises(UserError, match=message):
        chosen(study, where=where)


def test_an_excluded_subjects_damaged_scan_is_never_opened(study, tmp_path):
    data = shutil.copytree(study.data, tmp_path / "data")
    (data / study.table["path"][0]).write_bytes(b"")
    listed = {"Subject ID": ["PHANTOM-000 ", "phantom-01"], "recognised_by": "ID"}
    source = chosen(study, data=data, exclude=saved(tmp_path, "seen.csv", listed))
    assert source.left_out == [("person", "phantom-000", "being listed by --exclude seen.csv")]
    assert len(source.subjects) == 8 and len(source.scans) == 32
    assert "1 of the 2 people in seen.csv matched nobody in the data: phantom-01." in source.notes


def test_an_exclusion_table_that_cannot_apply_is_refused(study, tmp_path):
    for table, message in (
        ({"subject": ["sub-99"]}, "lists nobody who is in the data"),
        ({"name": ["phantom-000"]}, "needs a header row"),
        (study.table, "Every scan is left out"),
    ):
        with pytest.raises(UserError, match=message):
            chosen(study, exclude=saved(tmp_path, "out.csv", table))


def test_without_names_conditions_work_and_exclusions_are_refused(study, tmp_path):
    labels = saved(tmp_path, "unnamed.csv", study.table[["path", "label", "sex"]])
    source = chosen(study, labels, where="sex=F")
    assert source.subjects_from == "pixels"
    assert set(source.images["path"]) == set(study.table.query("sex == 'F'")["path"])
    with pytest.raises(UserError, match=r"manifest\.csv as --labels"):
        chosen(study, labels, exclude=saved(tmp_path, "out.csv", {"subject": ["person-001"]}))


def test_a_subject_from_headers_is_excluded_by_an_id_that_is_never_shown(tmp_path):
    for number, label in enumerate(["CN", "CN", "AD"]):
        tags = dicom_slices(np.full((32, 32, 32), number + 1), f"MRN{number}")[0]
        write_bytes(tmp_path / f"data/{label}/{number}.dcm", dicom_bytes(tags))
    criteria = make_criteria({"exclude": saved(tmp_path, "out.csv", {"PatientID": ["mrn1"]})})
    source = read_source(tmp_path / "data", None, choose=criteria.apply)
    assert set(source.scans) == {"CN/0.dcm", "AD/2.dcm"}
    assert [one.name[:8] for one in source.left_out] == ["patient-"]


def test_no_augmented_copy_can_bring_back_someone_who_is_left_out(study, tmp_path):
    shutil.copytree(study.data, tmp_path / "data/OriginalDataset")
    copies = tmp_path / "data/AugmentedAlzheimerDataset" / CONTROL
    shutil.copytree(study.data / "phantom-000/ses-1", copies)
    table = study.table.assign(path="OriginalDataset/" + study.table["path"])
    given = saved(tmp_path, "labels.csv", table), tmp_path / "data"
    assert len(chosen(study, *given).copies) == 2
    source = chosen(study, *given, where="subject!=phantom-000")
    assert source.copies.empty and len(source.left_out) == 3


def test_a_rerun_may_spell_the_same_conditions_otherwise():
    same, respelt, other = (
        make_criteria({"where": where}).settings()
        for where in (["age>=60", "sex=F"], ["Sex == f", "AGE ≥ 60.0"], ["age>60", "sex=F"])
    )
    assert same == respelt != other

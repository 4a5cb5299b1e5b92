"""Age, sex, site and scanner as shortcuts, and the audit of repeat visits."""

import shutil

import numpy as np
import pandas as pd
import pytest
from cohorts import CONTROL, PATIENT, write_study
from helpers import Page

import ad_ray
from ad_ray.auditing.copies import _label_copies
from ad_ray.evaluation.shortcuts import try_age, try_category
from ad_ray.report.findings import findings

pytestmark = pytest.mark.usefixtures("no_child")

LABEL = pd.Series([CONTROL, PATIENT] * 150)


def audit(study, out, table=None):
    (study.table if table is None else table).to_csv(study.labels, index=False)
    return ad_ray.audit(study.data, out, labels=study.labels)


def shortcuts_in(result):
    return {clue for clue, found in result.audit["shortcuts"].items() if found["is_shortcut"]}


def test_classes_that_differ_only_by_age_have_that_cause_named(tmp_path):
    ages = {"control_ages": (50, 75), "patient_ages": (68, 90)}
    result = audit(write_study(tmp_path, slices=1, disease=0, **ages), tmp_path / "out")
    assert shortcuts_in(result) & {"age", "sex", "site"} == {"age"}
    text = Page(result.report).text
    assert "guessed from age: the median is" in text and "age-matched AUC" in text


@pytest.mark.parametrize("clue", ["sex", "site", "scanner"])
def test_a_covariate_that_follows_the_label_is_named_with_advice(tmp_path, clue):
    study = write_study(tmp_path, {CONTROL: 12, PATIENT: 12}, slices=1)
    planted = np.where(study.table["label"] == CONTROL, "F", "M")
    result = audit(study, tmp_path / "out", study.table.assign(**{clue: planted}))
    assert shortcuts_in(result) & {"age", "sex", "site", "scanner"} == {clue}
    (found,) = (one for one in findings(result.audit) if f"from {clue}" in one.text)
    assert f"it is F for 100% of {CONTROL}, and for 0% of the rest" in found.text
    assert f"scores by {clue}" in found.advice


def test_many_small_sites_are_a_shortcut_only_if_they_follow_the_label():
    rng = np.random.default_rng(0)
    for _ in range(5):
        sites = pd.Series(rng.integers(60, size=len(LABEL))).astype(str)
        assert not try_category(sites, LABEL)["is_shortcut"]
    assert try_category(sites + LABEL, LABEL)["auc"] > 0.85
    assert try_category(pd.Series(["", "one site", "one site"] * 100), LABEL) is None


def test_young_controls_are_named_though_age_predicts_little():
    age = pd.Series(np.random.default_rng(0).uniform(60, 90, len(LABEL)))
    assert try_age(age, LABEL)["unmatched"] is None
    age[:40:2] = 40
    found = try_age(age, LABEL)
    assert not found["is_shortcut"]
    assert found["unmatched"] == {"class": CONTROL, "side": "younger", "count": 20, "of": 150}


def test_repeat_visits_are_no_further_evidence_of_a_shortcut(tmp_path):
    study = write_study(tmp_path, {CONTROL: 5, PATIENT: 5}, slices=1, visits=6)
    table = study.table.assign(site=study.table["label"])
    found = audit(study, tmp_path / "out", table).audit["shortcuts"]["site"]
    assert found["auc"] == 1 and not found["is_shortcut"]


def test_a_changed_label_is_no_conflict_unless_the_picture_is_the_same(tmp_path):
    options = {"visits": 2, "converters": 4, "disease": 0.01, "ageing": 0.001, "slices": 2}
    study = write_study(tmp_path, {CONTROL: 10, PATIENT: 6}, **options)
    result = audit(study, tmp_path / "out")
    pairs = result.table("duplicates")
    assert "phantom-000" in set(pairs["subject"]) and not result.audit["left_out"]
    assert result.audit["duplicates"]["across_classes"] == 0
    assert "counts in each of their classes" in Page(result.report).text
    shutil.copy(study.files("phantom-000")[0], study.files("phantom-000", "ses-2")[0])
    assert audit(study, tmp_path / "again").audit["duplicates"]["across_classes"] == 1


def test_a_copy_has_the_label_of_its_own_visit():
    columns = ["path", "subject", "label"]
    used = pd.DataFrame([("1", "a", "CN"), ("2", "a", "AD"), ("3", "b", "CN")], columns=columns)
    untraced = ("", "", "")
    origins = pd.DataFrame([used.loc[1].tolist()] * 2 + [untraced] * 4, columns=columns)
    filed_as = pd.Series(["AD", "CN", "AD", "other", "other", "AD"])
    label, in_doubt = _label_copies(filed_as, pd.Series([*"aaaabb"]), origins, used)
    assert label[~in_doubt].to_dict() == {0: "AD", 2: "AD", 4: "CN"}

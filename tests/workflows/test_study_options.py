"""A study's options, from the command line to the files that they change."""

import html
import re
import shlex

import pandas as pd
import pytest
from cohorts import CONTROL, PATIENT, SMALL, without_ray, write_study

import ad_ray
from ad_ray.api.command_line import format_command
from ad_ray.cli.app import app


def command(*words):
    with without_ray():
        app(list(map(str, words)), standalone_mode=False)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"), {CONTROL: 16, PATIENT: 14})


@pytest.fixture(scope="module")
def older(study, tmp_path_factory):
    """A run on those aged 68 or more, less the oldest; and the words of its command."""
    folder = tmp_path_factory.mktemp("older")
    study.table.nlargest(1, "age").to_csv(listed := folder / "withdrew.csv")
    words = [
        *("train", study.data, "--labels", study.labels, "--out", folder / "run"),
        *("--recipe", "tissue-linear", "--folds", 2, *(f"--set={one}" for one in SMALL)),
        *("--where", "age>=68", "--exclude", listed),
    ]
    command(*words, "--repeats", 2, "--prevalence", 0.07, "--no-age-adjustment")
    return ad_ray.Results(folder / "run"), words


def test_only_those_who_meet_the_criteria_are_scored(study, older):
    ages = study.table.groupby("subject")["age"].first()
    reasons = older[0].table("left-out").set_index("name")["reason"]
    assert reasons.pop(ages.idxmax()) == "being listed by --exclude withdrew.csv"
    assert reasons.to_dict() == dict.fromkeys(ages.index[ages < 68], "not meeting --where age>=68")
    assert set(older[0].table("subjects")["subject"]) == {*ages.index[ages >= 68]} - {ages.idxmax()}


def test_the_reports_command_repeats_every_option(older):
    page = html.unescape(older[0].report.read_text("utf-8"))
    shown = re.search(r"ad-ray train [^<]*", page)[0]
    for option in ("--where 'age>=68'", "withdrew.csv", "--repeats 2", "--prevalence 0.07"):
        assert option in shown
    assert "--no-age-adjustment" in shlex.split(shown)
    plain = {"target": "mmse", "repeats": 1, "age_adjustment": True, "where": []}
    assert format_command(["run"], plain) == "ad-ray run --target mmse"


def test_a_rerun_with_other_criteria_is_refused(older):
    # Even if they happen to keep the same subjects, since the report states them.
    with pytest.raises(ad_ray.UserError, match="where was age>=68, now age<120 and age>=68"):
        command(*older[1], "--where", "age<120")
    with pytest.raises(ad_ray.UserError, match="exclude was"):
        command(*older[1][:-2])


def test_trained_on_csv_leaves_the_rest_to_be_evaluated(study, older, tmp_path):
    words = "evaluate", older[0].path, study.data, "--labels", study.labels
    with pytest.raises(ad_ray.UserError, match="--exclude"):
        command(*words, "--out", tmp_path / "all")
    excluding = *words, "--exclude", tmp_path / "all/trained-on.csv"
    with pytest.raises(ad_ray.UserError, match="would be overwritten"):
        command(*excluding, "--out", tmp_path / "all")
    command(*excluding, "--out", tmp_path / "new")
    scored = set(pd.read_csv(tmp_path / "new/subjects.csv")["subject"])
    assert scored == set(study.table["subject"]) - set(older[0].table("subjects")["subject"])


def test_compare_takes_results_or_folders(older, tmp_path):
    (copy := tmp_path / "copy").mkdir()
    for file in older[0].path.iterdir():
        (copy / file.name).symlink_to(file)
    with without_ray():
        table = ad_ray.compare([older[0], copy], tmp_path / "out").table("comparison")
    assert (table["difference"].dropna() == 0).all() and table["difference"].notna().any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prevalence": 10}, "between 0 and 1"),
        ({"repeats": 0}, "1 or more"),
        ({"where": "age"}, "a comparison"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(study, tmp_path, options, message):
    with without_ray(), pytest.raises(ad_ray.UserError, match=message):
        ad_ray.run(study.data, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()

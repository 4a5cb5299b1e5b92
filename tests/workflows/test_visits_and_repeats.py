"""One study with visits and ages, through `run --repeats`, `compare`, `ensemble` and `evaluate`."""

import json
import shutil
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from cohorts import CONTROL, PATIENT, run_here, without_ray, write_study
from sklearn.metrics import roc_auc_score

import ad_ray
from ad_ray.errors import UserError
from ad_ray.progress.console import ConsoleReporter
from ad_ray.runs import training
from ad_ray.runs.outputs.finished import combine_runs, read_finished_run
from ad_ray.runs.outputs.scoring import score_run
from ad_ray.workflows.compare import run_comparison


@pytest.fixture(scope="module", autouse=True)
def few_resamples():
    with patch("ad_ray.evaluation.intervals.RESAMPLES", 200):
        yield


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return write_study(folder, {CONTROL: 36, PATIENT: 14}, visits=2, converters=4, disease=0.3)


@pytest.fixture(scope="module")
def fits():
    """The folds that each call of Ray Train was given."""
    return []


@pytest.fixture(scope="module")
def run(study, fits, tmp_path_factory):
    out, fit = tmp_path_factory.mktemp("runs") / "first", training._fit

    def count_folds(work, *others):
        fits.append([files.fold for plan, recipe in work for files in plan.unfinished(recipe)])
        fit(work, *others)

    with patch.object(training, "_fit", count_folds):
        run_here(study, out, repeats=2)
    return out


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())


def auc_of(table):
    return roc_auc_score(table["label"] == CONTROL, table[f"p_{CONTROL}"])


def edited(run, out, edit=lambda table: table, **changes):
    """A copy of the run's first repeat, with `edit` applied to its tables."""
    shutil.copytree(run, out, ignore=shutil.ignore_patterns("cache", "*.safetensors"))
    for name in ("subjects.csv", "predictions.csv", "manifest.csv"):
        edit(pd.read_csv(out / name)).to_csv(out / name, index=False)
    metrics = {key: value for key, value in metrics_of(run).items() if key != "repeats"}
    (out / "metrics.json").write_text(json.dumps(metrics | changes))
    return out


def compare(*runs):
    out = runs[-1].parent / "comparison"
    run_comparison(runs, out, "ad-ray compare", ConsoleReporter())
    found = json.loads((out / "comparison.json").read_text())
    aucs = pd.read_csv(out / "comparison.csv").query("score == 'auc'")
    return found, aucs.to_dict("records"), (out / "report.html").read_text()


def test_each_visit_is_scored_with_its_own_label_and_age_in_its_subjects_fold(study, run):
    columns = ["subject", "visit", "age", "label"]
    table, given = pd.read_csv(run / "subjects.csv"), study.table[columns].drop_duplicates()
    given = given.replace(PATIENT, metrics_of(run)["classes"][1])
    assert sorted(table[columns].itertuples(index=False)) == sorted(given.itertuples(index=False))
    assert (table.groupby("subject")["label"].nunique() == 2).sum() == 4
    assert table.groupby("subject")["fold"].nunique().max() == 1
    scores = metrics_of(run)["subject"]
    assert (scores["count"], scores["people"]) == (100, 50)
    assert scores["auc"] == pytest.approx(auc_of(table))


def test_one_fit_trains_every_repeat_and_the_bundle_holds_the_first(run, fits):
    assert fits == [list(range(6))]
    table, metrics = pd.read_csv(run / "repeats.csv"), metrics_of(run)
    first, second = (own.reset_index(drop=True) for _, own in table.groupby("repeat"))
    assert first.drop(columns="repeat").equals(pd.read_csv(run / "subjects.csv"))
    assert (first["fold"] != second["fold"]).any()
    assert second.groupby("subject")["fold"].nunique().max() == 1
    assert metrics["repeats"]["scores"]["auc"]["each"] == pytest.approx(
        [*map(auc_of, (first, second))]
    )
    assert metrics["folds"] == 3 and not [*run.glob("model/*fold-3*")]
    assert "Over 2 repeats" in (run / "report.html").read_text()


def test_an_ensemble_keeps_the_repeats_and_the_unadjusted_models(run):
    finished, own = read_finished_run(run), metrics_of(run)
    combined = combine_runs([finished], ConsoleReporter())
    assert combined.members[0].age_lines == finished.bundle.index.members[0].age_lines != []
    assert combined.held_out.repeats[0].unadjusted is not None
    scores = score_run(combined).metrics
    assert scores["repeats"] == own["repeats"]
    assert scores["unadjusted"]["subject"] == own["unadjusted"]["subject"] != own["subject"]

    plain = replace(finished, held_out=replace(finished.held_out, unadjusted=None))
    with pytest.raises(UserError, match="only one is adjusted for age"):
        combine_runs([finished, plain], ConsoleReporter())


def test_evaluate_answers_each_visit_with_its_age_and_says_where_it_has_none(run, tmp_path):
    other = write_study(tmp_path, {CONTROL: 3, PATIENT: 2}, visits=2, converters=1, seed=1)
    names, ages = "new-" + other.table["subject"], other.table["age"].to_numpy(copy=True)
    ages[:3], ages[6:9] = np.nan, 30
    other.table.assign(subject=names, age=ages).to_csv(other.labels, index=False)
    with without_ray():
        results = ad_ray.evaluate(run, other.data, tmp_path / "out", labels=other.labels)
    rows, model = results.table("subjects").set_index(["subject", "visit"]), ad_ray.load(run)
    assert len(rows) == 10 and metrics_of(tmp_path / "out")["age_adjustment"]["adjusted"]
    for visit, age in (("ses-1", None), ("ses-2", ages[3])):
        answer = model.predict(other.files("phantom-000", visit), age=age)
        found = rows.loc[("new-phantom-000", visit), f"p_{CONTROL}"]
        assert found == pytest.approx(answer.probabilities[CONTROL], abs=1e-5)
    page = (tmp_path / "out" / "report.html").read_text()
    assert (
        "unknown for 1 of the 10 visits" in page
        and "For 1 of the 10 visits, the age is out" in page
    )


def test_a_run_is_compared_over_all_its_repeats(run, tmp_path):
    other = edited(run, tmp_path / "<other>")
    found, (ours, theirs), page = compare(run, other)
    each = metrics_of(run)["repeats"]["scores"]["auc"]["each"]
    assert (found["people"], found["count"], found["notes"]) == (50, 100, [])
    assert (ours["value"], theirs["value"]) == pytest.approx((np.mean(each), each[0]))
    assert theirs["difference"] == pytest.approx(each[0] - np.mean(each))
    assert theirs["difference_high"] - theirs["difference_low"] < ours["high"] - ours["low"]
    assert "&lt;other&gt;" in page and "<other>" not in page


def test_only_shared_visits_with_the_same_label_are_paired(run, tmp_path):
    def later_visits(table):
        table = table[(table["visit"] == "ses-2") & (table["subject"] != "phantom-020")]
        relabelled = table["label"].mask(table["subject"] == "phantom-049", CONTROL)
        return table.assign(label=relabelled, subject=table["subject"].str.upper())

    whole, part = edited(run, tmp_path / "whole"), edited(run, tmp_path / "part", later_visits)
    found, (_, theirs), page = compare(whole, part)
    assert (found["people"], found["count"]) == (48, 48)
    assert theirs["difference_low"] == theirs["difference_high"] == 0
    assert "labels differ for 1 of the shared people: phantom-049" in page
    assert "Only 48 people are compared, while whole scored 50, part scored 49" in page


def test_other_tasks_are_merged_and_a_worse_run_is_called_so(run, tmp_path):
    patients = metrics_of(run)["classes"][1]

    def other_task_and_reversed(table):
        table = table.replace({CONTROL: "CN", patients: "AD", PATIENT: "AD"})
        return table.rename(columns={f"p_{CONTROL}": "p_AD", f"p_{patients}": "p_CN"}).assign(
            p_MCI=0
        )

    other = edited(run, tmp_path / "adni", other_task_and_reversed, classes=["CN", "AD", "MCI"])
    found, (ours, theirs), page = compare(edited(run, tmp_path / "oasis"), other)
    assert found["classes"] == ["Controls", "Patients"] and "The tasks differ" in page
    assert theirs["value"] == pytest.approx(1 - ours["value"]) and ": worse." in page


def test_subjects_without_ids_are_paired_by_their_files(run, tmp_path):
    def numbered(table):
        number = 99 - table["subject"].str[-3:].astype(int)
        return table.assign(subject=number.map("person-{:03d}".format))

    found, (_, theirs), _ = compare(
        edited(run, tmp_path / "a"), edited(run, tmp_path / "b", numbered)
    )
    assert found["count"] == 100 and theirs["difference_low"] == theirs["difference_high"] == 0


@pytest.mark.parametrize(
    ("edit", "changes", "said"),
    [
        (lambda t: t[t["subject"].str.endswith(("0", "1"))], {}, "too few people to tell"),
        (lambda t: t, {"protocol": "paper"}, "not comparable, because of the paper"),
        (lambda t: t.assign(**{"path": "x/" + t["path"]} if "path" in t else {}), {}, "IDs alone"),
    ],
)
def test_a_doubtful_comparison_says_so(run, tmp_path, edit, changes, said):
    assert (
        said
        in compare(edited(run, tmp_path / "a"), edited(run, tmp_path / "b", edit, **changes))[2]
    )


@pytest.mark.parametrize(
    ("edit", "changes", "cause"),
    [
        (lambda t: t.assign(subject="x" + t["subject"]), {}, "no scored person or visit in common"),
        (lambda t: t[t["label"] == CONTROL], {}, "not in two classes"),
        (lambda t: t.drop(columns="label"), {}, "is damaged"),
        (lambda t: t, {"shuffled": True}, "shuffled diagnoses"),
        (lambda t: t, {"target": "MMSE"}, "a regression on MMSE"),
    ],
)
def test_runs_that_cannot_be_compared_are_refused(run, tmp_path, edit, changes, cause):
    with pytest.raises(UserError, match=cause):
        compare(run, edited(run, tmp_path / "other", edit, **changes))
    assert not (tmp_path / "comparison").exists()


def test_compare_needs_two_runs_and_replaces_neither(run, tmp_path):
    with pytest.raises(UserError, match="two or more runs"):
        compare(run, run / "model")
    with pytest.raises(UserError, match="another command's results"):
        run_comparison([run, edited(run, tmp_path / "other")], run, "", ConsoleReporter())

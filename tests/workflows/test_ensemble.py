"""`ad-ray ensemble`."""

import shutil
from dataclasses import replace

import pytest
from cohorts import command_here
from helpers import Page, ad_ray, early_refusal, metrics_of, read_csv

from ad_ray.errors import UserError
from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor
from ad_ray.runs.outputs.held_out import HeldOut
from ad_ray.workflows.ensemble import run_ensemble


def train_another(demo, out, command=ad_ray):
    settings = "--task=three-stage", "--set=inverse_regularization=0.01"
    table = "--labels", demo[0] / "manifest.csv"
    return command(
        "train", demo[0] / "phantoms", "--recipe=tissue-linear", *settings, *table, "--out", out
    )


@pytest.fixture(scope="module")
def another(demo, tmp_path_factory):
    train_another(demo, out := tmp_path_factory.mktemp("another"), command_here)
    return out


def test_runs_combine_into_a_model_and_a_report(demo, another, subject, tmp_path):
    printed = ad_ray("ensemble", demo[0], another / "model", another, "--out", tmp_path).stderr
    metrics, ours = metrics_of(tmp_path), metrics_of(demo[0])["members"]
    theirs = metrics_of(another)["members"]["tissue-linear"]
    assert metrics["members"] == {**ours, "tissue-linear-2": theirs}
    assert "is called tissue-linear-2" in printed and "counts once" in printed

    best = metrics["ensemble"]["best_member"]
    highest = max(member["subject"]["auc"] for member in metrics["members"].values())
    assert best["auc_gain"] == pytest.approx(metrics["subject"]["auc"] - highest, abs=1e-9)
    for text in (printed, Page(tmp_path / "report.html").text):
        assert f"The best member, {best['name']}" in text

    predictor = Predictor(load_bundle(tmp_path))
    assert predictor.bundle.card["subject"] == metrics["subject"]
    answer = predictor.predict([predictor.prepare_scan([file.read_bytes()])[0] for file in subject])
    weights = {vote.name: vote.weight for vote in answer.members}
    assert weights == metrics["ensemble"]["subject"]["weights"]
    assert "other settings" in early_refusal("ensemble", another, "--out", tmp_path)


def test_an_ensemble_of_one_run_is_that_run(demo, tmp_path):
    ad_ray("ensemble", demo[0], "--out", tmp_path)
    for name in ("predictions.csv", "subjects.csv", "metrics.json", "model/bundle.json"):
        assert (tmp_path / name).read_bytes() == (demo[0] / name).read_bytes()


def test_a_lone_recipe_reports_its_own_probabilities_and_its_models_verdicts(another):
    metrics, card = metrics_of(another), load_bundle(another).card
    own = metrics["members"]["tissue-linear"]["subject"]
    assert all(metrics["subject"][key] == own[key] for key in ("auc", "log_loss"))
    assert metrics["subject"]["confusion"] == card["subject"]["confusion"] != own["confusion"]
    rows = read_csv(another / "subjects.csv")
    right = sum(row["answer"] == row["label"] for row in rows)
    assert right / len(rows) == pytest.approx(metrics["subject"]["accuracy"])
    assert card["subject"] == metrics["calibrated"]["subject"]
    assert card["subject"]["log_loss"] < metrics["subject"]["log_loss"] - 0.1


def with_table(**columns):
    return lambda held_out: replace(held_out, table=held_out.table.assign(**columns))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (with_table(digest=lambda t: t["digest"].shift(1, fill_value="0")), "different data"),
        (with_table(fold=lambda t: t["fold"] // 2), "different folds"),
        (with_table(subject=lambda t: t["subject"].str[:-1]), "different people"),
        (with_table(label=lambda t: t["label"].to_numpy()[::-1]), "people or labels"),
        (lambda h: replace(h, scored=replace(h.scored, classes=[*"abc"])), "different classes"),
    ],
)
def test_runs_that_do_not_match_are_refused(demo, another, tmp_path, change, cause):
    run = shutil.copytree(another, tmp_path / "run", ignore=shutil.ignore_patterns("cache"))
    change(HeldOut.load(run)).save_logits(run)
    with pytest.raises(UserError, match=cause):
        run_ensemble([demo[0], run], tmp_path / "out", "", None)
    assert not (tmp_path / "out").exists()


def test_a_member_is_not_overwritten_and_an_unfinished_run_is_named(demo, another, tmp_path):
    assert "other settings" in early_refusal("ensemble", demo[0], another, "--out", another)
    assert "not a finished run" in early_refusal("ensemble", tmp_path, "--out", tmp_path / "out")


def test_a_run_without_its_logits_gets_them_from_a_rerun(demo, another, tmp_path):
    run = shutil.copytree(another, tmp_path / "run")
    (run / "held-out.safetensors").unlink()
    assert "Repeat that run's command" in early_refusal("ensemble", run, "--out", tmp_path / "out")
    assert "5 of 5 folds are already trained" in train_another(demo, run).stderr
    assert HeldOut.load(run).table.equals(HeldOut.load(another).table)

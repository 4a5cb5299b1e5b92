"""`--target`, from the label table to the answers."""

import shutil

import numpy as np
import pandas as pd
import pytest
from cohorts import CONTROL, run_here, without_ray, write_study
from endpoint_helpers import endpoint
from page_helpers import chromium, drop, shown_picture, visit
from PIL import Image
from playwright.sync_api import expect
from sklearn.metrics import mean_absolute_error, r2_score
from typer.testing import CliRunner

import ad_ray
from ad_ray import api
from ad_ray.cli.app import app
from ad_ray.errors import UserError

RECIPES = "tissue-linear", "small-cnn"
QUICK = "epochs=2", "batch_size=16"
UNRATED = "phantom-003"


def write_scored_study(folder, subjects, seed=0):
    """A table with no labels. `score` falls as the brain shrinks, whatever the age."""
    study = write_study(folder, {CONTROL: subjects}, visits=2, ageing=0.12, seed=seed)
    table = study.table.drop(columns="label").assign(score=(130 - study.table["age"]) / 2)
    other_ages = np.random.default_rng(seed).uniform(60, 90, subjects).round()
    table["age"] = other_ages[pd.factorize(table["subject"])[0]]
    table.loc[table["subject"] == UNRATED, "score"] = np.nan
    table.to_csv(study.labels, index=False)
    return study._replace(table=table)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_scored_study(tmp_path_factory.mktemp("study"), 22)


@pytest.fixture(scope="module")
def run(study, tmp_path_factory):
    return run_here(study, tmp_path_factory.mktemp("run"), RECIPES, QUICK, target="score")


def test_each_visit_is_scored_on_its_own_value_and_beats_both_baselines(study, run):
    rows, metrics = run.table("subjects"), run.metrics
    truth = study.table.groupby(["subject", "visit"])["score"].first().dropna()
    np.testing.assert_allclose(rows.set_index(["subject", "visit"])["value"][truth.index], truth)
    assert (rows.groupby("subject")["fold"].nunique() == 1).all()
    scores = metrics["subject"]
    assert (scores["count"], scores["people"]) == (42, 21)
    assert scores["mae"] == pytest.approx(mean_absolute_error(rows["value"], rows["estimate"]))
    assert scores["r2"] == pytest.approx(r2_score(rows["value"], rows["estimate"]))
    assert scores["coverage"] == rows["value"].between(rows["low"], rows["high"]).mean()
    assert all(metrics[key]["gain_intervals"]["mae"][0] > 0 for key in ("baseline", "age_alone"))
    page = run.report.read_text()
    assert "Estimated score" in page and "Age alone" in page


def test_those_without_a_value_are_named(run):
    rows = run.table("left-out")
    assert len(rows) == 6 and rows["name"].str.startswith(UNRATED).all()
    assert set(rows["reason"]) == {"having no value of score in labels.csv"}


def test_a_rerun_trains_only_the_missing_fold_and_refuses_other_values(study, run, tmp_path):
    out = shutil.copytree(run.path, tmp_path / "run")
    (out / "checkpoints/small-cnn/fold-1.safetensors").unlink()
    written = (kept := out / "checkpoints/small-cnn/fold-0.safetensors").stat().st_mtime_ns
    again = run_here(study, out, RECIPES, QUICK, target="score")
    assert again.metrics == run.metrics and kept.stat().st_mtime_ns == written
    study.table.assign(score=study.table["score"] + 1).to_csv(tmp_path / "more.csv", index=False)
    with pytest.raises(UserError, match="labels differ"):
        run_here(study, out, RECIPES, QUICK, target="score", labels=tmp_path / "more.csv")


def test_the_model_answers_with_a_number_and_an_interval(study, run):
    files = study.files("phantom-000")
    whole, one = run.model.predict(files), run.model.predict(files[1])
    assert whole.interval[0] < study.table["score"][0] < whole.interval[1]
    assert whole.value == pytest.approx(sum(vote.weight * vote.value for vote in whole.members))
    assert (whole.target, whole.calibrated_for, whole.coverage) == ("score", "person", 0.9)
    assert (one.calibrated_for, one.sat_out) == ("slice", ["tissue-linear"])
    assert np.ptp(one.interval) > np.ptp(whole.interval)


def test_predict_and_http_give_that_answer_after_the_input_check(study, run, tmp_path):
    scan, noise, csv = study.files("phantom-000")[1], tmp_path / "noise.png", tmp_path / "out.csv"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(208, 176), dtype="u1")).save(noise)
    answer = run.model.predict(scan)
    for _ in range(2):  # The second replaces the first's table.
        arguments = "predict", run.path, scan, noise, "--csv", csv
        printed = CliRunner().invoke(app, list(map(str, arguments)))
        assert "No answer for" in str(printed.exception)
        assert f"{answer.label} (90% interval " in printed.output
    numbers = pd.read_csv(csv, index_col="path")[["value", "low", "high"]]
    assert numbers.loc[str(scan)].tolist() == pytest.approx([answer.value, *answer.interval])
    assert numbers.loc[str(noise)].isna().all()
    with endpoint(run.model.predictor) as client:
        reply = client.post("/v1/predict", content=scan.read_bytes())
        assert reply.json() == answer.model_dump(mode="json")
        assert client.post("/v1/predict", content=noise.read_bytes()).status_code == 422
        assert "only for classifiers" in client.post("/v1/explain", content=scan.read_bytes()).text


def test_the_page_shows_the_number_and_its_interval(study, run):
    files = study.files("phantom-000")
    with chromium() as browser, visit(browser, run.path) as (page, _):
        expect(page.locator("#scores")).to_contain_text("of age alone")
        drop(page, *files)
        expect(page.locator("#label")).to_have_text(run.model.predict(files).label)
        expect(page.locator("#decision")).to_contain_text("Plausibly from")
        expect(shown_picture(page)).to_be_visible()


def test_evaluate_scores_the_answers_for_another_cohort(run, tmp_path):
    other = write_scored_study(tmp_path, 11, seed=1)
    with without_ray():
        scored = ad_ray.evaluate(
            run.path, other.data, tmp_path / "out", labels=other.labels, ids_coincide=True
        )
    first = scored.table("subjects").iloc[0]
    answer = run.model.predict(other.files(first["subject"], first["visit"]))
    assert first[["estimate", "low", "high"]].tolist() == pytest.approx(
        [answer.value, *answer.interval], abs=1e-3
    )
    metrics = scored.metrics
    assert metrics["subject"]["mae"] < metrics["baseline"]["subject"]["mae"]
    assert metrics["age_alone"]["subject"]["count"] == 20


@pytest.mark.parametrize("command", ["ensemble", "compare"])
def test_commands_for_classifiers_refuse_it(run, tmp_path, command):
    with without_ray(), pytest.raises(UserError, match="is a regression on score"):
        getattr(api, command)([run.path, tmp_path], tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"task": "binary"}, "--task is only for classifiers"),
        ({"protocol": "paper"}, "--protocol paper is only for classifiers"),
        ({"repeats": 2}, "--repeats is only for classifiers"),
        ({"overrides": ["imbalance=smote"]}, "--set imbalance is only for classifiers"),
        ({"folds": 22}, "Only 21 people have a value of score"),
        ({"target": "sex"}, "line 2.* '[FM]'"),
        ({"target": "mmse"}, "mmse"),
    ],
)
def test_what_cannot_be_regressed_is_refused_before_any_work(study, tmp_path, options, cause):
    options = {"labels": study.labels, "target": "score", **options}
    with without_ray(), pytest.raises(UserError, match=cause):
        ad_ray.train(study.data, "small-cnn", tmp_path / "out", **options)
    assert not (tmp_path / "out/run.json").exists()

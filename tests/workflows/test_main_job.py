"""`demo`, `run`, `train` and `audit`, as a user runs them."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from cohorts import command_here
from helpers import (
    EXACT_TRAINING,
    Page,
    ad_ray,
    early_refusal,
    metrics_of,
    partition,
    read_csv,
    refusal,
    shuffle_diagnoses,
    write_table,
)
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score

from ad_ray.recipes.loading import builtin_names
from ad_ray.runs.run_folder import open_run_folder

CLASSES = ["NonDemented", "VeryMildDemented", "MildOrModerateDemented"]


def test_the_demo_learns_and_says_what_it_chose(demo):
    out, printed = demo
    metrics = metrics_of(out)
    assert metrics["protocol"] == "subject" and metrics["synthetic"]
    assert metrics["classes"] == CLASSES
    assert all(member["subject"]["auc"] > 0.9 for member in metrics["members"].values())
    assert metrics["baseline"]["subject"]["accuracy"] == 0.5
    assert "tissue-linear, small-cnn" in printed and "three-stage" in printed
    assert "INFO" not in printed
    assert "Started a local Ray instance" in (out / "logs" / "driver.log").read_text()


def test_the_scores_follow_from_the_predictions(demo):
    out, _ = demo
    metrics, slices = metrics_of(out), read_csv(out / "predictions.csv")
    subjects = read_csv(out / "subjects.csv")
    shares = [f"p_{name}" for name in CLASSES]
    assert list(slices[0]) == ["path", "subject", "fold", "label", *shares, "answer"]
    assert sorted(r["path"] for r in slices) == sorted(
        r["path"] for r in read_csv(out / "manifest.csv")
    )
    assert len({(row["subject"], row["fold"]) for row in slices}) == len(subjects) == 60

    right = [row["answer"] == row["label"] for row in slices]
    found = [row["answer"] != "NonDemented" for row in slices if row["label"] != "NonDemented"]
    assert metrics["ensemble"]["slice"]["decision"]["sensitivity"] == pytest.approx(np.mean(found))
    assert metrics["slice"]["accuracy"] == pytest.approx(np.mean(right))
    demented = [row["label"] != "NonDemented" for row in subjects]
    risk = [1 - float(row["p_NonDemented"]) for row in subjects]
    assert metrics["subject"]["auc"] == pytest.approx(roc_auc_score(demented, risk))


def test_the_report_is_whole_and_self_contained(demo):
    page, figures = Page(demo[0] / "report.html"), list((demo[0] / "figures").iterdir())
    assert page.tags.count("svg") >= len(figures) >= 6 and page.tags.count("img") > 12
    assert all(ElementTree.parse(file).getroot().tag.endswith("svg") for file in figures)
    assert f"ad-ray demo --out {demo[0]}" in page.text
    assert all(link.startswith(("#", "data:image/png")) for link in page.links)
    for text in (
        "Synthetic data",
        "60 of the 60 people in test/",
        "Always NonDemented",
        "t-SNE",
        "worst mistakes",
    ):
        assert text in page.text


def test_shuffled_diagnoses_score_at_chance(demo, tmp_path):
    """The same images, subjects and recipes as the demo, which learns the true diagnoses."""
    out, _ = demo
    rows = [(r["path"], r["label"], r["subject"]) for r in read_csv(out / "manifest.csv")]
    table = write_table(tmp_path / "shuffled.csv", shuffle_diagnoses(rows, seed=0))
    command_here("run", out / "phantoms", "--labels", table, "--folds=2", "--out", tmp_path / "out")
    metrics = metrics_of(tmp_path / "out")
    for scores in (metrics, *metrics["members"].values()):
        assert 0.25 < scores["subject"]["auc"] < 0.7


def test_two_workers_reach_the_weights_of_one(phantoms, two_workers, tmp_path):
    folder, table = phantoms
    ad_ray("train", folder, "--labels", table, *EXACT_TRAINING, "--out", tmp_path)
    runs = tmp_path, two_workers
    for fold in range(3):
        one, two = (load_file(run / f"model/cnn32-fold-{fold}.safetensors") for run in runs)
        torch.testing.assert_close(two, one, rtol=0, atol=2e-5)
    one, two = (read_csv(run / "predictions.csv") for run in runs)
    assert sorted(row["path"] for row in two) == sorted(row["path"] for row in read_csv(table))
    for ours, theirs in zip(one, two, strict=True):
        assert float(ours["p_NonDemented"]) == pytest.approx(
            float(theirs["p_NonDemented"]), abs=1e-4
        )

    metrics = metrics_of(two_workers)
    assert metrics["training"]["steps"] == metrics_of(tmp_path)["training"]["steps"] > 0
    assert metrics["too_few_people"] == {"ModerateDemented": 2}
    assert "ModerateDemented has 2 people" in Page(two_workers / "report.html").text


def test_users_text_stays_text(phantoms, tmp_path):
    folder, table = phantoms
    names = {True: "<script>alert(1)</script>", False: "=$x^$"}
    rows = [
        (row["path"], names[row["label"] == "NonDemented"], "@" + row["subject"])
        for row in read_csv(table)
    ]
    table, out = write_table(tmp_path / "t.csv", rows), tmp_path / "a b#%é"
    ad_ray("train", folder, "--recipe", "tissue-linear", "--labels", table, "--out", out)
    page = Page(out / "report.html")
    assert "script" not in page.tags and all(name in page.text for name in names.values())
    for name in ("manifest.csv", "predictions.csv", "subjects.csv"):
        assert not any(
            cell.startswith(("=", "@")) for r in read_csv(out / name) for cell in r.values()
        )


def test_audit_names_a_damaged_file_and_then_finds_the_people(phantoms, tmp_path):
    folder, out = shutil.copytree(phantoms[0], tmp_path / "data"), tmp_path / "out"
    victim = next(folder.rglob("*.jpg"))
    whole = victim.read_bytes()
    victim.write_bytes(whole[:1200] + whole[2000:])
    assert f"{victim}: the file is damaged" in refusal("run", folder, "--out", out)
    assert not (out / "checkpoints").exists()

    victim.write_bytes(whole)
    ad_ray("audit", folder, "--out", out)
    found, truth = (
        partition(*zip(*((row["path"], row["subject"]) for row in read_csv(table)), strict=True))
        for table in (out / "manifest.csv", phantoms[1])
    )
    assert found == truth


def test_half_the_slices_missing_stops_training(demo, tmp_path):
    folder = shutil.copytree(demo[0] / "phantoms", tmp_path / "data")
    for file in sorted(folder.rglob("*.jpg"))[::2]:  # The names are random.
        file.unlink()
    assert "Give --labels" in refusal("run", folder, "--out", tmp_path / "out")
    assert not (tmp_path / "out" / "checkpoints").exists()


def test_bad_input_is_refused_before_any_work(phantoms, tmp_path):
    folder, out = phantoms[0], tmp_path / "out"
    assert "holds no JPEG, PNG" in early_refusal("run", tmp_path, "--out", out)
    shutil.copytree(folder / "train" / "MildDemented", tmp_path / "one" / "MildDemented")
    assert "only one class, MildDemented" in early_refusal("run", tmp_path / "one", "--out", out)
    assert "'epoch'" in early_refusal(
        "train", folder, "--recipe=cnn32", "--set=epoch=1", "--out", out
    )
    assert "no.csv" in refusal("audit", folder, "--labels", tmp_path / "no.csv", "--out", out)
    assert not out.exists()

    (tmp_path / "report.html").write_text("mine")
    assert "Cannot write to --out" in early_refusal(
        "run", folder, "--out", tmp_path / "report.html/out"
    )
    assert "did not write" in early_refusal("audit", folder, "--out", tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_files_put_into_an_audits_folder_are_not_overwritten(phantoms, tmp_path):
    with open_run_folder(tmp_path):  # As `audit` leaves it.
        table = tmp_path / "manifest.csv"
    table.write_text("subject,fold\na,1\nb,2\n")
    command = "run", phantoms[0], "--out", tmp_path
    assert "would be overwritten" in early_refusal(*command, "--splits", table)
    (tmp_path / "subjects.csv").write_text("mine")
    assert "already holds subjects.csv" in early_refusal(*command)
    assert (tmp_path / "subjects.csv").read_text() == "mine"


def test_other_settings_in_the_same_folder_are_refused(demo, phantoms):
    out, _ = demo
    before = (out / "metrics.json").read_bytes(), (out / "manifest.csv").read_bytes()
    assert "seed was 0, now 1" in early_refusal("demo", "--out", out, "--seed", 1)
    assert "epochs was 8, now 2" in refusal("demo", "--out", out, "--set", "epochs=2")
    assert "images or their labels differ" in early_refusal("run", phantoms[0], "--out", out)
    assert "holds a training run" in early_refusal("audit", phantoms[0], "--out", out)
    assert before == ((out / "metrics.json").read_bytes(), (out / "manifest.csv").read_bytes())


def test_recipes_are_listed():
    assert [line.split()[0] for line in ad_ray("recipes").stdout.splitlines()] == builtin_names()


def test_help_needs_no_heavy_library():
    code = "import json, sys, ad_ray.cli.app; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not {"ray", "torch", "numpy", "pandas"} & set(loaded)

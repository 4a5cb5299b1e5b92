"""`--protocol paper` and `reproduce`, as a user runs them."""

import json
import re
import shutil
import signal

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import (
    AD_RAY,
    Page,
    ad_ray,
    background,
    early_refusal,
    metrics_of,
    read_csv,
    wait_until,
)
from sklearn.metrics import roc_auc_score

from ad_ray.inference.overlay import KEY_HEIGHT
from ad_ray.training.checkpoints import FoldFiles

WARNING = "does not measure unseen people"
SHORT = "--set=epochs=2", "--folds=2"


@pytest.fixture(scope="module")
def augmented_set(phantoms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("augmented-alzheimer-mri")
    for file in phantoms[0].rglob("*.jpg"):
        original, copy = (
            folder / half / file.parent.name / file.name
            for half in ("OriginalDataset", "AugmentedAlzheimerDataset")
        )
        for path in (original, copy):
            path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, original)
        cv2.imwrite(str(copy), cv2.resize(cv2.imread(str(file))[:, ::-1], (90, 95)))
    return folder


@pytest.fixture(scope="module")
def reproduction(augmented_set, tmp_path_factory):
    out = tmp_path_factory.mktemp("reproduction")
    ad_ray("reproduce", augmented_set, "--out", out, *SHORT, "--only=tinynet.*")
    return out


@pytest.fixture(scope="module")
def paper_run(phantoms, tmp_path_factory):
    out = tmp_path_factory.mktemp("bio-ad")
    command = "train", phantoms[0], "--recipe=bio-ad", "--protocol=paper", "--workers=2"
    return out, ad_ray(*command, *SHORT, "--out", out, env={"CUDA_VISIBLE_DEVICES": ""})


def test_every_output_of_a_papers_protocol_says_what_it_does_not_measure(paper_run):
    out, result = paper_run
    metrics, rows = metrics_of(out), read_csv(out / "predictions.csv")
    subjects = metrics["overlap"]["test_people"]
    assert metrics["protocol"] == "paper" and "subject" not in metrics
    assert f"{WARNING}: {subjects} of the {subjects} test people" in metrics["warning"]
    card = json.loads((out / "model" / "bundle.json").read_text())["card"]
    outputs = [result.stderr, Page(out / "report.html").text, card["notice"]]
    assert all(metrics["warning"] in text for text in [*outputs, *(r["warning"] for r in rows)])
    assert not (out / "subjects.csv").exists()


def test_a_papers_score_reaches_no_model_card_and_no_ensemble(paper_run, tmp_path):
    out, _ = paper_run
    assert "accuracy" in metrics_of(out)["slice"]
    stored = json.loads((out / "model" / "bundle.json").read_text())["card"]
    assert not {"slice", "real_slice", "subject", "claim"} & set(stored)
    assert not stored["calibrated"]
    assert "--protocol paper" in early_refusal("ensemble", out, "--out", tmp_path)


def test_synthetic_test_rows_are_marked_and_scored_apart(paper_run, phantoms):
    out, _ = paper_run
    metrics, rows = metrics_of(out), read_csv(out / "predictions.csv")
    truth = {row["path"]: row["label"] for row in read_csv(phantoms[1])}
    real = [row for row in rows if row["synthetic"] == "false"]
    assert len(rows) - len(real) == metrics["overlap"]["synthetic_test_rows"] > 0
    assert all(truth[row["path"]] == row["label"] for row in real)
    assert not any(row["path"] for row in rows if row not in real)
    for level, scored in (("slice", rows), ("real_slice", real)):
        answers = [max(metrics["classes"], key=lambda c: float(r[f"p_{c}"])) for r in scored]
        right = np.equal(answers, [row["label"] for row in scored])
        assert metrics[level]["accuracy"] == pytest.approx(right.mean())


def test_predict_explains_and_repeats_the_warning_with_no_hub(paper_run, phantoms, tmp_path):
    files = sorted(phantoms[0].rglob("*.jpg"))[:2]
    options = "--json", "--explain", "--out", tmp_path / "maps", "--csv", tmp_path / "a.csv"
    offline = {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    result = ad_ray("predict", paper_run[0], *files, *options, env=offline)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(lines) == len(list((tmp_path / "maps").iterdir())) == 2
    for line, row in zip(lines, read_csv(tmp_path / "a.csv"), strict=True):
        assert WARNING in line["notice"] and WARNING in row["notice"]
        picture = cv2.imread(line["explanations"][0]).astype(int)
        assert picture.shape == (256 + KEY_HEIGHT, 216, 3)
        assert abs(picture[:256, :, 2] - picture[:256, :, 0]).max() > 100


def test_the_augmented_set_trains_only_under_the_papers_protocol(reproduction):
    paper, unseen = (
        metrics_of(reproduction / "runs" / f"tinynet.{c}") for c in ("paper", "unseen")
    )
    assert not paper["overlap"]["traced"] and unseen["subject"]["count"] == 23
    assert paper["training"]["steps"] == 2 * np.ceil(161 * 0.8 / 32)
    for column in ("paper", "unseen"):
        rows = read_csv(reproduction / "runs" / f"tinynet.{column}" / "predictions.csv")
        assert len(rows) == 161 and all(row["path"].startswith("Original") for row in rows)


def test_the_shuffled_control_gives_each_person_one_other_diagnosis(reproduction):
    true, shuffled = (
        {(row["subject"], row["label"]) for row in read_csv(reproduction / f"runs/tinynet.{name}")}
        for name in ("paper/predictions.csv", "shuffled/predictions.csv")
    )
    assert len(shuffled) == 23 and len(shuffled - true) > 8
    assert sorted(label for _, label in shuffled) == sorted(label for _, label in true)


@pytest.mark.slow
def test_it_estimates_its_time_and_when_interrupted_writes_what_finished(phantoms, tmp_path):
    table = pd.read_csv(phantoms[1])
    table.assign(age=55 + pd.factorize(table["subject"])[0]).to_csv(tmp_path / "t.csv", index=False)
    out, only = tmp_path / "out", ("--only=bio-ad.unseen", "--only=bio-ad-no-smote.*")
    options = "--labels", tmp_path / "t.csv", "--folds=2", "--set=epochs=60", "--out", out
    last_fold = out / "runs/bio-ad.unseen/checkpoints/bio-ad"
    with (
        (tmp_path / "said").open("w") as said,
        background(*AD_RAY, "reproduce", phantoms[0], *only, *options, stderr=said) as command,
    ):
        wait_until(FoldFiles(last_fold, 1).result.exists, command, 600)
        command.send_signal(signal.SIGINT)
        assert command.wait(300)
    assert re.search(r"should take about \d+ min here", (tmp_path / "said").read_text())
    rows = {row["recipe"]: row for row in read_csv(out / "reproduction.csv")}
    assert "unseen" in rows["bio-ad-no-smote"]["not_run"]
    subjects = pd.read_csv(out / "runs/bio-ad.unseen/subjects.csv").query(
        "subject >= 'phantom-005'"
    )
    expected = roc_auc_score(subjects["label"] == "NonDemented", subjects["p_NonDemented"])
    assert float(rows["bio-ad"]["unseen_auc_60_or_more"]) == pytest.approx(expected)
    assert (subjects["answer"] == subjects.filter(like="p_").idxmax(axis=1).str[2:]).all()


@pytest.mark.slow
def test_the_table_grows_on_a_rerun_and_trains_nothing_twice(reproduction, augmented_set):
    def table():
        return {row["recipe"]: row for row in read_csv(reproduction / "reproduction.csv")}

    report = reproduction / "runs" / "tinynet.paper" / "report.html"
    written, command = (
        report.stat().st_mtime_ns,
        ("reproduce", augmented_set, "--out", reproduction),
    )
    assert table()["cnn32"]["not_run"] == "paper shuffled unseen"
    assert "epochs was 2, now 50" in early_refusal(*command, "--folds=2", "--only=tinynet.*")
    assert "matches no run" in early_refusal(*command, "--only=cnn32-vgg16.paper")
    ad_ray(*command, *SHORT, "--only=tinynet.*", "--only=cnn32.paper", "--only=*test-folder*")
    assert report.stat().st_mtime_ns == written

    cnn32, tinynet, control = (table()[name] for name in ("cnn32", "tinynet", "nearest-neighbour"))
    assert cnn32["not_run"] == "shuffled unseen" and cnn32["claim"] == "0.976"
    assert "both train/ and test/" in table()["light-cnn-test-folder"]["obstacle"]
    assert "epochs=2" in cnn32["changed"] and WARNING in cnn32["warning"]
    unseen = metrics_of(reproduction / "runs" / "tinynet.unseen")
    assert float(tinynet["unseen_auc"]) == unseen["subject"]["auc"]
    assert float(control["shuffled_accuracy"]) > 0.85 > float(control["unseen_accuracy"])
    page = Page(reproduction / "report.html")
    assert "svg" in page.tags and "not run" in page.text
    assert WARNING in (reproduction / "reproduction.svg").read_text("utf-8")

"""The Python interface, and one run through it: volumes, augmented copies and folds by site."""

import io
import json
import subprocess
import sys
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from endpoint_helpers import endpoint
from helpers import Page, encode
from page_helpers import chromium, expect_an_overlay, shown_picture, visit
from playwright.sync_api import expect
from typer.testing import CliRunner
from volume_helpers import analyze_pair, dicom_series, nifti_bytes, phantom_volume

import ad_ray
from ad_ray.cli.app import app
from ad_ray.data.formats.picture import decode
from ad_ray.data.source import read_source
from ad_ray.preprocessing.cache import Cache, make_shards
from ad_ray.preprocessing.slicing import decode_slices
from ad_ray.progress.console import ConsoleReporter

SUBJECTS = pd.DataFrame(
    {
        "subject": [f"sub-{number:02d}" for number in range(11)],
        "label": ["NonDemented", "ModerateDemented"] * 5 + ["NonDemented"],
        "age": [55, 65, 65, 75, 75, 85, 85, 65, 75, "", 70],
        "sex": [*"FFMMFFMMFFM"],
        # A spreadsheet would run the first name.
        "site": ["=north"] * 6 + ["St Mary's"] * 4 + ["east"],
    }
)
IN_FOLDS = SUBJECTS[:10]
NOTEBOOK = """
import io, sys
import ad_ray

sys.stdout = sys.stderr = cell = io.StringIO()
try:
    ad_ray.train(
        "data", "small-cnn", "run", labels="people.csv", splits="folds.csv", gpu=False,
        overrides=["epochs=2", "preprocessing.height=48", "preprocessing.width=40"],
    )
finally:
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
print(cell.getvalue())
"""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    volumes = [phantom_volume(label, rng) for label in SUBJECTS["label"]]
    for one, volume in zip(SUBJECTS.itertuples(), volumes, strict=True):
        content = nifti_bytes(volume, gzip=False)
        write(folder / f"data/{one.subject}/anat/{one.subject}_T1w.nii", content)
        if one.Index in (0, 7):
            brighter = decode_slices([content])[16] * 1.1
            copy = encode(brighter.clip(0, 255).astype(np.uint8), "JPEG")
            write(folder / f"data/augmented/{one.label}/copy{one.Index}.jpg", copy)
    SUBJECTS.to_csv(folder / "people.csv", index=False)
    IN_FOLDS.rename(columns={"site": "fold"}).to_csv(folder / "folds.csv", index=False)
    done = subprocess.run(
        [sys.executable, "-c", NOTEBOOK], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    results = ad_ray.Results(folder / "run")
    return SimpleNamespace(folder=folder, volumes=volumes, results=results, done=done)


@pytest.fixture(scope="module")
def scans(study):
    """A training subject's head, in each format."""
    volume, folder = study.volumes[0], study.folder / "formats"
    series = dicom_series(volume, plane="sagittal")
    order = np.random.default_rng(0).permutation(len(series))
    header, image = analyze_pair(volume)
    return {
        "nifti": [write(folder / "head.nii.gz", nifti_bytes(volume, "PIL"))],
        "dicom": [write(folder / f"series/IM{n}", series[i]) for n, i in enumerate(order)],
        "analyze": [write(folder / "HEAD.HDR", header), write(folder / "HEAD.IMG", image)],
    }


def as_form(files):
    return [("file", file.read_bytes()) for file in files]


def test_a_notebook_gets_the_messages_and_its_terminal_none(study):
    assert "Found 10 people" in study.done.stdout and "the AUC" in study.done.stdout
    assert not study.done.stderr


def test_folds_follow_the_table(study):
    scored = study.results.table("subjects")
    assert scored["subject"].tolist() == IN_FOLDS["subject"].tolist()
    assert scored["fold"].tolist() == IN_FOLDS["site"].tolist()
    assert "sub-10" in " ".join(study.results.table("left-out")["name"])
    assert "with the folds of folds.csv" in Page(study.results.report).text


def test_each_slice_of_a_volume_is_scored_and_no_copy_is(study):
    slices = study.results.table("predictions").groupby("path")["slice"].agg(sorted)
    assert slices.tolist() == [list(range(32))] * 10
    copies = study.results.table("manifest").query("split == 'augmented'")
    assert copies["subject"].tolist() == ["sub-00", "sub-07"]


def test_scores_by_age_sex_and_site(study):
    groups = study.results.metrics["groups"]
    counts = {by: {name: one["count"] for name, one in groups[by].items()} for by in groups}
    assert counts == {
        "age": {"under 60": 1, "60–69": 3, "70–79": 3, "80 and over": 2, "unknown": 1}
        | {"60 and over": 8},
        "sex": {"F": 6, "M": 4},
        "site": {"=north": 6, "St Mary's": 4},
    }
    scored = study.results.table("subjects").merge(SUBJECTS[["subject", "sex"]])
    right = scored["answer"] == scored["label"]
    accuracies = {sex: one["accuracy"] for sex, one in groups["sex"].items()}
    assert accuracies == pytest.approx(right.groupby(scored["sex"]).mean().to_dict())
    assert "By site" in Page(study.results.report).text


def test_a_volume_gives_the_tensor_that_it_had_in_training(study, scans):
    source = read_source(study.folder / "data", study.folder / "people.csv")
    rows = source.images.query("subject == 'sub-00'").sort_values("slice")
    cache = Cache(study.results.path / "cache")
    for files in scans.values():
        slices = study.results.model.predictor.prepare_scan([file.read_bytes() for file in files])
        for settings in slices[0]:
            trained = cache.tensor(make_shards(source), settings, rows["digest"])
            np.testing.assert_array_equal([one[settings] for one in slices], trained)


def test_a_volume_gets_one_answer_in_any_format_by_any_route(study, scans):
    model, folder = study.results.model, study.folder / "formats"
    expected = model.predict(scans["nifti"])
    assert isinstance(expected, ad_ray.Answer)
    assert (expected.slices, expected.calibrated_for) == (32, "person")
    printed = CliRunner().invoke(app, ["predict", str(model.place), str(folder), "--json"]).stdout
    rows = {row.pop("file"): row for row in map(json.loads, printed.splitlines())}
    named = {"nifti": "head.nii.gz", "dicom": "series", "analyze": "HEAD.IMG"}
    assert len(rows) == 3
    with endpoint(model.predictor) as client:
        for kind, name in named.items():
            for answer in (
                model.predict(folder / name).model_dump(),
                rows[str(folder / name)],
                client.post("/v1/predict", files=as_form(scans[kind])).json(),
            ):
                assert answer["probabilities"] == pytest.approx(expected.probabilities, abs=1e-6)
                assert ("no orientation" in " ".join(answer["notes"])) == (kind == "analyze")


def test_any_slice_of_a_volume_is_drawn_or_explained(study, scans):
    form = as_form(scans["nifti"])
    slices = decode_slices([form[0][1]])
    with endpoint(study.results.model.predictor) as client:

        def explain(files=form, **query):
            return client.post("/v1/explain", files=files, params=query)

        np.testing.assert_array_equal(decode(explain(overlay=False).content), slices[16])
        second = explain(form * 2, slice=35, overlay=False)
        np.testing.assert_array_equal(decode(second.content), slices[3])
        every = client.post("/v1/slices", files=form, params={"overlay": False}).json()["slices"]
        np.testing.assert_array_equal([decode(b64decode(one["image"])) for one in every], slices)
        assert {one["file"] for one in every} == {None}
        assert explain().content == explain(slice=16).content != explain(slice=3).content
        for reply, status, cause in [
            (explain(slice=32), 422, "0 to 31"),
            (explain(form * 2), 400, "?slice="),
            (explain(form * 9, slice=0), 413, "256 slices"),
            (explain(as_form(scans["analyze"][:1])), 422, ".img is missing"),
        ]:
            assert reply.status_code == status and cause in reply.json()["error"]


def test_the_upload_page_takes_a_volume(study, scans, tmp_path):
    with chromium() as browser, visit(browser, study.results.path) as (page, _):
        page.locator("#files").set_input_files(scans["analyze"])
        expect(page.locator("#basis")).to_contain_text("From 32 slices of one person")
        expect(page.locator("#basis")).to_contain_text("no orientation")
        expect_an_overlay(page)
        page.screenshot(path=tmp_path / "volume.png", full_page=True)
        page.locator("#show-map").uncheck()
        page.locator("#slice").fill("0")
        expect(page.locator("#file-name")).to_have_text("Slice 1 of 32")
        expect(shown_picture(page)).to_have_js_property("naturalHeight", 208)


def test_whoever_the_folds_left_out_is_a_stranger_to_the_model(study, tmp_path):
    data, table = study.folder / "data", study.folder / "people.csv"
    with pytest.raises(ad_ray.UserError, match="trained on 10 of these 11"):
        ad_ray.evaluate(
            study.results.model, data, tmp_path, labels=table, cache=study.results.path / "cache"
        )
    known = ad_ray.Results(tmp_path).table("trained-on")
    assert known["subject"].tolist() == IN_FOLDS["subject"].tolist()
    assert set(known["recognised_by"]) == {"pixels"}


def test_audit_runs_again_from_a_thread_into_captured_output(phantoms, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with redirect_stderr(io.StringIO()) as cell, ThreadPoolExecutor(1) as thread:
        for _ in range(2):
            found = thread.submit(ad_ray.audit, phantoms[0], "~/out", labels=phantoms[1]).result()
    assert cell.getvalue().count("Found 23 people") == 2
    assert found.report == tmp_path / "out/report.html" and found.audit["people"] == 23
    with pytest.raises(ad_ray.UserError, match=r"no metrics\.json"):
        found.metrics  # noqa: B018


def test_a_reporter_leaves_no_descriptor_open():
    with redirect_stderr(sys.__stderr__):
        before, reporter = psutil.Process().num_fds(), ConsoleReporter()
        stream = reporter.console.file
        assert psutil.Process().num_fds() == before + 1
        del reporter
    assert stream.closed


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"epochs": 3}, TypeError, "no option 'epochs'"),
        ({"task": "two"}, ad_ray.UserError, "three-stage, binary, not 'two'"),
        ({"protocol": "slices"}, ad_ray.UserError, "subject, paper, not 'slices'"),
        ({"overrides": "epoch=3"}, ad_ray.UserError, "unknown key 'epoch'"),
        ({"folds": 1}, ad_ray.UserError, "2 or more"),
        ({"protocol": "paper", "splits": "folds.csv"}, ad_ray.UserError, "leave out --splits"),
    ],
)
def test_a_wrong_option_is_named(tmp_path, options, error, cause):
    with pytest.raises(error, match=cause):
        ad_ray.train(tmp_path, "small-cnn", tmp_path / "out", **options)

"""What earlier code wrote to disk still opens. See stored/README.md."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ad_ray as command
from helpers import read_csv

import ad_ray
from ad_ray.inference import bundle
from ad_ray.inference.roster import Roster
from ad_ray.pipeline import run_folder

STORED = Path(__file__).parent / "stored"
BUNDLES = {1: STORED / "run-1/model", 2: STORED / "bundle-2"}
SIZE = "preprocessing.height=32", "preprocessing.width=32"


def assert_holds(found, recorded):
    """Later releases may add fields."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_holds(found[key], value)
    elif isinstance(recorded, list):
        for pair in zip(found, recorded, strict=True):
            assert_holds(*pair)
    else:
        assert found == pytest.approx(recorded, abs=1e-5)


@pytest.mark.parametrize("version", range(1, bundle.FORMAT_VERSION + 1))
def test_a_stored_bundle_gives_its_recorded_answer(version):
    recorded = json.loads((STORED / f"answers/bundle-{version}.json").read_bytes())
    model = ad_ray.load(BUNDLES[version])
    assert model.predictor.index.format_version == version
    assert_holds(model.predict(STORED / recorded.pop("file")).model_dump(), recorded)


def test_a_stored_roster_still_knows_its_people(tmp_path):
    with pytest.raises(ad_ray.UserError, match=r"10 of these 10 .* by their pixels, and"):
        ad_ray.evaluate(BUNDLES[2], STORED / "phantoms", tmp_path, labels=STORED / "labels.csv")
    roster = Roster.from_bytes(bundle.load_bundle(BUNDLES[2]).roster)
    assert roster.knows_names(["phantom-009", "phantom-010"]).tolist() == [True, False]


def test_a_run_of_the_first_release_resumes_without_training(tmp_path):
    run = shutil.copytree(STORED / "run-1", tmp_path / "run")
    data = STORED / "phantoms", "--labels", STORED / "labels.csv"
    settings = "--recipe=tissue-linear", "--folds=2", *(f"--set={one}" for one in SIZE)
    printed = command("train", *data, *settings, "--out", run).stderr
    assert "2 of 2 folds are already trained" in printed
    for name in ("predictions.csv", "subjects.csv"):
        rows = [read_csv(folder / name) for folder in (run, STORED / "run-1")]
        for row in (*rows[0], *rows[1]):
            row.update({key: float(cell) for key, cell in row.items() if key.startswith("p_")})
        assert_holds(*rows)
    assert bundle.load_bundle(run).roster


def newer(version):
    return lambda content: json.dumps({**json.loads(content), "format_version": version}).encode()


def cut_short(content):
    return content[:-9]


@pytest.mark.parametrize("version", BUNDLES)
def test_a_newer_bundle_or_any_damaged_file_is_refused(version, tmp_path):
    model = shutil.copytree(BUNDLES[version], tmp_path / "model")
    cases = [(model / "bundle.json", newer(bundle.FORMAT_VERSION + 1), "Upgrade ad-ray")]
    cases += [(file, cut_short, f"{file.name} is damaged") for file in model.iterdir()]
    for file, change, cause in cases:
        file.write_bytes(change(whole := file.read_bytes()))
        with pytest.raises(ad_ray.UserError, match=cause):
            ad_ray.load(model)
        file.write_bytes(whole)


@pytest.mark.parametrize(
    ("change", "cause"),
    [(newer(run_folder.FORMAT_VERSION + 1), "Upgrade ad-ray"), (cut_short, "run.json is damaged")],
)
def test_a_newer_or_damaged_run_folder_is_refused(tmp_path, change, cause):
    record = shutil.copytree(STORED / "run-1", tmp_path / "run") / "run.json"
    record.write_bytes(change(record.read_bytes()))
    with pytest.raises(ad_ray.UserError, match=cause):
        ad_ray.train(
            STORED / "phantoms",
            "tissue-linear",
            record.parent,
            labels=STORED / "labels.csv",
            folds=2,
            overrides=SIZE,
        )

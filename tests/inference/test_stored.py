"""What earlier code wrote to disk still opens. See stored/README.md."""

import json
import random
import re
import shutil

import pytest
from helpers import STORED, read_csv
from helpers import ad_ray as command

import ad_ray
from ad_ray.data.formats.picture import decode
from ad_ray.inference import bundle
from ad_ray.inference.fingerprints import TrainingFingerprints
from ad_ray.recipes.loading import load_recipes
from ad_ray.recipes.schema import AXIAL
from ad_ray.runs import run_folder
from ad_ray.runs.plan import describe_recipes
from ad_ray.workflows.run import CPU_RECIPES

BUNDLES = {1: STORED / "run-1/model", **{n: STORED / f"bundle-{n}" for n in (2, 3, 4)}}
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


def test_a_stored_bundle_that_is_adjusted_gives_its_recorded_answer_for_an_age():
    recorded = json.loads((STORED / "answers/bundle-4-adjusted.json").read_bytes())
    model = ad_ray.load(STORED / "bundle-4-adjusted")
    answer = model.predict(STORED / recorded.pop("file"), age=recorded["age"])
    assert answer.adjusted_for_age
    assert_holds(answer.model_dump(), recorded)


def test_a_stored_roster_still_knows_its_people(tmp_path):
    with pytest.raises(ad_ray.UserError, match=r"10 of these 10 .* by their pixels, and"):
        ad_ray.evaluate(BUNDLES[2], STORED / "phantoms", tmp_path, labels=STORED / "labels.csv")
    roster = TrainingFingerprints.from_bytes(bundle.load_bundle(BUNDLES[2]).roster)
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
    assert not bundle.load_bundle(run).index.members[0].recipe.altered_copies


def test_an_unfinished_default_run_of_the_last_release_keeps_its_recipes(tmp_path):
    (tmp_path / "run.json").write_bytes((STORED / "default-run-1.json").read_bytes())
    folder, today = run_folder.RunFolder(tmp_path), load_recipes(CPU_RECIPES)
    with pytest.raises(ad_ray.UserError, match="other settings"):
        folder.require_same(describe_recipes(today))
    folder.require_same(describe_recipes(folder.as_recorded(today, [])))


def test_a_rerun_moves_the_roster_out_of_the_model(tmp_path):
    run = shutil.copytree(STORED / "run-1", tmp_path / "run")
    shutil.copytree(BUNDLES[2], run / "model", dirs_exist_ok=True)
    options = {"labels": STORED / "labels.csv", "folds": 2}
    with pytest.raises(ad_ray.UserError, match="altered_copies was False, now True"):
        overrides = [*SIZE, "altered_copies=true"]
        ad_ray.train(STORED / "phantoms", "tissue-linear", run, overrides=overrides, **options)
    ad_ray.train(STORED / "phantoms", "tissue-linear", run, overrides=SIZE, **options)
    assert list(run.rglob("roster*")) == [run / "roster.safetensors"]


@pytest.mark.parametrize("version", BUNDLES)
def test_a_stored_bundle_shows_its_evidence(version):
    predictor = ad_ray.load(BUNDLES[version]).predictor
    images = [decode(next((STORED / "phantoms").rglob("*.jpg")).read_bytes())]
    slices = predictor.check_and_preprocess({AXIAL: images})
    assert (
        len({predictor.explain(slices, images, name)[0] for name in predictor.index.classes}) == 2
    )


DAMAGE = {
    "classes swapped": lambda index: index["classes"].reverse(),
    "a fold lost": lambda index: index["members"][0]["folds"].pop(),
    "card emptied": lambda index: index["card"].clear(),
    "calibration lost": lambda index: index.pop("calibration"),
    "input check lost": lambda index: index.pop("input_check"),
    "threshold moved": lambda index: index["calibration"]["person"].update(prevalence=[0.9, 0.1]),
    "bias changed": lambda index: index["calibration"]["slice"].update(bias=[3, 0]),
    "weight negated": lambda index: index["calibration"]["person"].update(weights=[-6.1]),
    "called older": lambda index: index.update(format_version=index["format_version"] - 1),
}


@pytest.mark.parametrize("version", [2, 3, 4])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_that_leaves_valid_json_is_refused(version, damage, tmp_path):
    file = shutil.copytree(BUNDLES[version], tmp_path / "model") / "bundle.json"
    DAMAGE[damage](index := json.loads(file.read_bytes()))
    file.write_text(json.dumps(index))
    with pytest.raises(ad_ray.UserError, match=r"bundle\.json is damaged"):
        bundle.load_bundle(file.parent)


def test_any_changed_digit_is_refused_but_other_line_ends_are_not(tmp_path):
    file = shutil.copytree(BUNDLES[3], tmp_path / "model") / "bundle.json"
    whole = file.read_text()
    digits = [found.start() for found in re.finditer(r"(?<=\d\.)\d|(?<= )\d", whole)]
    for place in random.Random(0).sample(digits, 100):
        file.write_text(f"{whole[:place]}{(int(whole[place]) + 1) % 10}{whole[place + 1 :]}")
        with pytest.raises(ad_ray.UserError, match=r"damaged|Upgrade"):
            bundle.load_bundle(file.parent)
    file.write_text(whole, newline="\r\n")
    assert bundle.load_bundle(file.parent).index == bundle.load_bundle(BUNDLES[3]).index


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

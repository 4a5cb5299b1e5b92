"""`evaluate`: the demo's model on other cohorts."""

import shlex
import shutil

import cv2
import numpy as np
import pytest
from helpers import Page, encode, read_csv, write_table
from typer.testing import CliRunner

import ad_ray
from ad_ray.cli.app import app
from ad_ray.data.classes import relate_classes
from ad_ray.data.formats.picture import decode
from ad_ray.data.identity.similarity import Likeness
from ad_ray.data.phantoms import write_phantoms
from ad_ray.inference.fingerprints import TrainingFingerprints
from ad_ray.inference.predictor import Predictor
from ad_ray.preprocessing.steps import THUMBNAIL, preprocess

pytestmark = pytest.mark.usefixtures("no_child")

SUBJECTS = {"NonDemented": 5, "VeryMildDemented": 3, "MildDemented": 3}


@pytest.fixture(scope="module")
def model(demo):
    return ad_ray.load(demo[0])


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    return folder, write_phantoms(folder, SUBJECTS, slices=12, seed=5)


@pytest.fixture(scope="module")
def evaluated(model, cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated")
    table = write_table(folder / "labels.csv", cohort[1])
    return ad_ray.evaluate(model, cohort[0], folder / "out", labels=table)


@pytest.fixture
def evaluate(model, cohort, tmp_path):
    """Scores these rows of the cohort."""

    def run(rows, model=model, data=cohort[0], **options):
        table = write_table(tmp_path / "labels.csv", rows)
        return ad_ray.evaluate(model, data, tmp_path / "out", labels=table, **options)

    return run


def test_strangers_are_scored_as_predict_answers_them(model, cohort, evaluated):
    metrics = evaluated.metrics
    assert (metrics["protocol"], metrics["model"]) == ("external", model.card["id"])
    assert metrics["subject"]["count"] == 11 and metrics["subject"]["auc"] > 0.85
    assert metrics["foreign_share"] < 0.05
    assert metrics["baseline"]["subject"]["auc"] == metrics["baseline"]["slice"]["auc"] == 0.5

    def shares(row):
        return {name: row[f"p_{name}"] for name in metrics["classes"]}

    for row in evaluated.table("subjects")[::3].to_dict("records"):
        files = [cohort[0] / path for path, _, name in cohort[1] if name == row["subject"]]
        assert model.predict(files).probabilities == pytest.approx(shares(row), abs=1e-5)
    rows = evaluated.table("predictions")[::25].to_dict("records")
    answers = model.predict_each(cohort[0] / row["path"] for row in rows)
    for row, answer in zip(rows, answers, strict=True):
        assert answer["probabilities"] == pytest.approx(shares(row), abs=1e-5)


def test_the_reports_command_repeats_it_and_other_data_is_refused(model, cohort, evaluated):
    text, before = Page(evaluated.report).text, evaluated.metrics
    assert "Scores on another cohort" in text and "trained on phantoms" in text
    (command,) = (line for line in text.splitlines() if line.startswith("ad-ray evaluate"))
    (evaluated.path / "metrics.json").unlink()
    CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False)
    assert evaluated.metrics == before
    with pytest.raises(ad_ray.UserError, match="other settings"):
        ad_ray.evaluate(model, cohort[0], evaluated.path)
    with pytest.raises(ad_ray.UserError, match="another command's results"):
        ad_ray.evaluate(model, cohort[0], model.place)


def test_trained_on_people_are_listed_though_reframed_and_renamed(demo, cohort, evaluate, tmp_path):
    trained = read_csv(demo[0] / "manifest.csv")[::80]
    files = [(demo[0] / "phantoms" / r["path"], r["label"], f"old-{r['subject']}") for r in trained]
    files += [(cohort[0] / path, label, subject) for path, label, subject in cohort[1]]
    (data := tmp_path / "data").mkdir()
    for number, (file, _, _) in enumerate(files):
        mirrored_and_cropped = decode(file.read_bytes())[3:, ::-1]
        resized = cv2.resize(mirrored_and_cropped, (128, 128))
        (data / f"{number}.jpg").write_bytes(encode(resized, "JPEG"))
    with pytest.raises(ad_ray.UserError, match=r"trained on 12 of these 23 people.*pixels"):
        rows = [(f"{number}.jpg", *row[1:]) for number, row in enumerate(files)]
        evaluate(rows, data=data, ids_coincide=True)
    listed = {row["subject"] for row in read_csv(tmp_path / "out/trained-on.csv")}
    assert listed == {subject for _, _, subject in files[:12]}
    assert not (tmp_path / "out/metrics.json").exists()


def test_an_id_counts_unless_it_may_coincide(model, cohort, subject, evaluate, tmp_path):
    """The demo found its subjects from pixels, so its roster is replaced by one with names."""
    thumbnails = np.stack([preprocess(decode(file.read_bytes()), THUMBNAIL) for file in subject])
    names = ["sub-phantom-000", "OAS1_0001_MR1"]
    roster = TrainingFingerprints.fit(
        Likeness(thumbnails), np.arange(16) // 8, np.ones(16, bool), names
    )
    bundle = model.predictor.bundle
    files = {**bundle.files, bundle.index.roster.file: roster.to_bytes()}
    named = ad_ray.Model(model.place, Predictor(type(bundle)(bundle.index, files)))
    rows = cohort[1][::4]

    with pytest.raises(ad_ray.UserError, match=r"1 of these 11.*phantom-000.*--ids-coincide"):
        evaluate(rows, named)
    rescan = [(p, label, s.replace("phantom-001", "OAS1_0001_MR2")) for p, label, s in rows]
    with pytest.raises(
        ad_ray.UserError, match=r"1 of these 11.*OAS1_0001.*add --exclude .*--out\.$"
    ):
        evaluate(rescan, named, ids_coincide=True)
    assert evaluate(rows, named, ids_coincide=True).metrics["subject"]["count"] == 11
    assert not (tmp_path / "out/trained-on.csv").exists()


def test_a_cohort_that_the_model_would_refuse_gets_no_score(cohort, evaluate, tmp_path):
    rows, data = cohort[1][::4], tmp_path / "data"
    for path, _, _ in rows:
        (data / path).parent.mkdir(parents=True, exist_ok=True)
        (data / path).write_bytes(encode(255 - decode((cohort[0] / path).read_bytes()), "JPEG"))
    with pytest.raises(ad_ray.UserError, match="refuses 100% of these slices"):
        evaluate(rows, data=data)
    assert not (tmp_path / "out/metrics.json").exists()
    forced = evaluate(rows, data=data, ignore_input_check=True)
    assert forced.metrics["foreign_share"] == 1
    assert "Do not rely on these scores" in Page(forced.report).text


def test_other_diagnoses_are_scored_as_controls_and_patients(cohort, evaluate, evaluated):
    names = dict(zip(SUBJECTS, ("CN", "MCI", "AD"), strict=True))
    results = evaluate([(path, names[label], subject) for path, label, subject in cohort[1]])
    assert "both are scored as Controls, Patients" in Page(results.report).text
    assert results.table("subjects")["p_Patients"].tolist() == pytest.approx(
        (1 - evaluated.table("subjects")["p_NonDemented"]).tolist()
    )


def test_a_cohort_without_controls_has_no_specificity(cohort, evaluate):
    metrics = evaluate([row for row in cohort[1][::4] if row[1] != "NonDemented"]).metrics
    assert metrics["ensemble"]["subject"]["decision"] is None
    assert "NonDemented" not in metrics["auc_of"]


def test_classes_merge_no_further_than_they_must_or_are_refused():
    four = ["NonDemented", "VeryMildDemented", "MildDemented", "ModerateDemented"]
    assert relate_classes(four, four[:2]).classes == four
    relation = relate_classes(four, ["Demented", "NonDemented"])
    assert relation.of_answer.tolist() == [[1, 0], [0, 1], [0, 1], [0, 1]]
    for labels, cause in ((["AD", "MCI"], "Give --labels"), (four[:1], "only one class")):
        with pytest.raises(ad_ray.UserError, match=cause):
            relate_classes(four, labels)


def test_a_shared_model_holds_no_roster_and_is_scored_only_unchecked(
    demo, two_workers, cohort, evaluate, tmp_path
):
    shared = shutil.copytree(demo[0] / "model", tmp_path / "shared")
    assert not [file for file in shared.iterdir() if "roster" in file.name]
    shutil.copy(two_workers / "roster.safetensors", tmp_path)  # Another run's.
    with pytest.raises(ad_ray.UserError, match=r"without its roster.*--overlap-unchecked"):
        evaluate(cohort[1][::4], shared)
    results = evaluate(cohort[1][::4], shared, overlap_unchecked=True)
    assert results.metrics["overlap_checked_by"] == []
    assert "Nobody was checked against the training people" in Page(results.report).text


def test_the_report_claims_only_what_was_checked_and_names_known_overlaps(cohort, evaluate):
    rows = [(path, label, who.replace("phantom-", "OAS2_0")) for path, label, who in cohort[1][::4]]
    results = evaluate(rows)
    text = Page(results.report).text
    assert results.metrics["overlap_checked_by"] == ["pixels"]
    assert "never saw" not in text and "does not prove that they are new" in text
    assert "This cohort has people of OASIS-2" in text and "85 of them" in text

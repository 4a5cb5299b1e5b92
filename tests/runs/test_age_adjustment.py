"""Runs on phantoms whose atrophy follows age, from training to the bundle's answers."""

import json
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from cohorts import CONTROL, PATIENT, run_here, write_study
from helpers import STORED, edited_bundle, metrics_of
from scipy.special import softmax

from ad_ray.data.folds import Cohort, assign_folds
from ad_ray.errors import UserError
from ad_ray.evaluation.ensemble import fit_ensemble
from ad_ray.inference.bundle import Bundle, load_bundle
from ad_ray.inference.evidence import Explainer, contrast_for
from ad_ray.inference.onnx_export import export_graphs
from ad_ray.inference.predictor import Predictor
from ad_ray.inference.torch_member import TorchMember
from ad_ray.models.age_line import ageing
from ad_ray.recipes.schema import Protocol
from ad_ray.reproduction.experiments import COLUMNS, config_for
from ad_ray.runs.age_adjustment import choose_age_adjustment
from ad_ray.runs.config import RunConfig
from ad_ray.runs.outputs.held_out import HeldOut

RECIPES, OVERRIDES = ("tissue-linear", "small-cnn"), ("epochs=4", "batch_size=16")
WITHOUT_AGE = "phantom-000", "phantom-099"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The classes differ only in their ages. One subject of each has no age in the table."""
    folder, ages = tmp_path_factory.mktemp("ages"), {"control_ages": (50, 82)}
    subjects = {CONTROL: 55, PATIENT: 45}
    made = write_study(folder, subjects, disease=0, ageing=0.08, patient_ages=(68, 90), **ages)
    made.table.loc[made.table["subject"].isin(WITHOUT_AGE), "age"] = np.nan
    made.table.to_csv(made.labels, index=False)
    return made


@pytest.fixture(scope="module")
def out(study):
    with patch("ad_ray.runs.outputs.publish.write_report"):  # Its figures take seconds.
        run_here(study, out := study.data.parent / "out", RECIPES, OVERRIDES)
    return out


@pytest.fixture(scope="module")
def predictor(out):
    return Predictor(load_bundle(out))


def slices_of(predictor, study, subject="phantom-001"):
    return [predictor.prepare_scan([file.read_bytes()])[0] for file in study.files(subject)]


def risk(answer):
    return answer.decision.probability


def test_classes_that_differ_only_by_age_score_at_chance_once_adjusted(out):
    held_out = HeldOut.load(out)
    for member in range(len(RECIPES)):
        adjusted, unadjusted = (
            one.member(member).summarize(("subject",), 0)["subject"]["auc"]
            for one in (held_out.scored, held_out.unadjusted)
        )
        assert unadjusted > 0.75 and abs(adjusted - 0.5) < 0.12
    low, high = metrics_of(out)["subject"]["intervals"]["auc"]
    assert low < 0.5 < high < metrics_of(out)["unadjusted"]["subject"]["auc"]


def test_the_adjustment_is_recorded(out, predictor):
    described = metrics_of(out)["age_adjustment"]
    assert described == predictor.bundle.card["age_adjustment"]
    assert described["adjusted"] and predictor.bundle.adjusts_for_age
    assert [described[key] for key in ("ages", "controls", "without_age")] == [[50, 90], 54, 2]
    assert json.loads((out / "run.json").read_bytes())["settings"]["age_adjustment"]


def test_each_line_is_that_of_its_folds_training_controls(study, out, predictor):
    held_out, (linear, network) = HeldOut.load(out), predictor.index.members
    table = held_out.table.dropna(subset="age").query("label == @CONTROL")
    inputs = [predictor.prepare_scan([(study.data / p).read_bytes()])[0] for p in table["path"]]
    own = predictor.runners[0](np.stack([one[linear.recipe.preprocessing] for one in inputs]))
    out_of_fold = held_out.unadjusted.logits[1, table.index]
    for fold in range(3):
        rows = (table["fold"] != fold).to_numpy()
        for member, logits in ((linear, own[:, fold]), (network, out_of_fold)):
            slope = np.polyfit(ageing(table["age"][rows]), logits[rows], 1)[0]
            assert member.age_lines[fold].slope == pytest.approx(slope, abs=1e-5)


@pytest.mark.parametrize("subject", ["phantom-001", "phantom-090", *WITHOUT_AGE])
def test_a_subjects_own_fold_answers_as_it_was_scored(study, out, predictor, subject):
    held_out, index = HeldOut.load(out), predictor.index
    rows = (held_out.table["subject"] == subject).to_numpy()
    fold, age = held_out.table[rows].iloc[0][["fold", "age"]]
    members = [
        one.model_copy(update={"folds": [one.folds[fold]], "age_lines": [one.age_lines[fold]]})
        for one in index.members
    ]
    one_fold = Predictor(
        Bundle(index.model_copy(update={"members": members}), predictor.bundle.files)
    )
    slices = slices_of(predictor, study, subject)
    for scored, given in ((held_out.scored, age), (held_out.unadjusted, np.nan)):
        answer = one_fold.predict(slices, None if np.isnan(given) else given)
        votes = [[*vote.probabilities.values()] for vote in answer.members]
        np.testing.assert_allclose(votes, softmax(scored.logits[:, rows].mean(1), 1), atol=1e-4)


def test_without_an_age_the_unadjusted_model_answers(study, out, predictor):
    held_out, recipes = HeldOut.load(out), [one.recipe for one in predictor.index.members]
    plain = fit_ensemble(held_out.unadjusted, held_out.table["fold"].to_numpy(), recipes)
    assert predictor.index.calibration.person == plain.answers["subject"].calibration
    answer = predictor.predict(slices_of(predictor, study))
    assert not answer.adjusted_for_age and "No age was given" in answer.notes[0]
    scored = pd.read_csv(out / "subjects.csv").sort_values("subject")
    is_same = np.isclose(scored[f"p_{PATIENT}"], plain.at("subject").probabilities[:, 1], 0, 1e-5)
    assert scored["subject"][is_same].tolist() == [*WITHOUT_AGE]


def test_an_age_has_its_own_calibration_and_is_not_extrapolated(study, predictor):
    slices, ages = slices_of(predictor, study), [None, 50, 70, 90, 20, 115]
    none, young, middle, old, child, oldest = predictor.predict_many([slices] * 6, ages)
    assert (
        middle == predictor.predict(slices, 70) == predictor.predict_whole_and_each(slices, 70)[0]
    )
    assert (middle.age, middle.adjusted_for_age, middle.notes) == (70, True, [])
    linear = [one.members[0].probabilities[PATIENT] for one in (young, middle, old)]
    assert linear == sorted(set(linear), reverse=True)
    assert (risk(child), risk(oldest)) == (risk(young), risk(old))
    assert "115 is outside the training range of 50 to 90" in oldest.noting(["x"]).notes[0]
    index = predictor.index
    for answer, fitted in ((none, index.calibration), (middle, index.age_calibration)):
        assert [vote.weight for vote in answer.members] == fitted.person.shares
    assert index.calibration.person != index.age_calibration.person


@pytest.mark.parametrize("age", [0, -3, 121, np.nan, np.inf])
def test_an_impossible_age_is_an_error(study, predictor, age):
    with pytest.raises(UserError, match="The age must be in years"):
        predictor.predict(slices_of(predictor, study), age)


def test_onnx_gives_the_same_adjusted_answer(study, predictor):
    linear = predictor.index.model_copy(update={"members": predictor.index.members[:1]})
    graphs = export_graphs(replace(predictor.bundle, index=linear))
    assert graphs
    slices = slices_of(predictor, study)
    ours, theirs = (
        one.predict(slices, 85) for one in (Predictor(predictor.bundle, graphs), predictor)
    )
    assert ours.members[0].probabilities == pytest.approx(theirs.members[0].probabilities, abs=1e-4)


def test_age_moves_a_linear_members_evidence_as_it_moves_its_logits(study, predictor):
    bundle, member, slices = (
        predictor.bundle,
        predictor.index.members[0],
        slices_of(predictor, study),
    )
    networks = TorchMember(member.recipe, 2, bundle.weights(member)).networks
    explainer = Explainer(member.recipe, networks, bundle.typical_maps(member), member.age_lines)
    contrast = contrast_for(PATIENT, bundle.index.classes)
    young, old = (explainer.maps(slices, [None], contrast, age).mean() for age in (55, 85))
    slope = np.mean([contrast @ line.slope for line in member.age_lines])
    assert young - old == pytest.approx((ageing(85) - ageing(55)) * slope, rel=0.25)


def test_a_run_is_not_resumed_with_other_ages_or_without_them(study, out, tmp_path):
    with pytest.raises(UserError, match="it was adjusted for age"):
        run_here(study, out, RECIPES, OVERRIDES, age_adjustment=False)
    study.table.assign(age=study.table["age"] + 1).to_csv(tmp_path / "older.csv", index=False)
    with pytest.raises(UserError, match="the ages differ"):
        run_here(study, out, RECIPES, OVERRIDES, labels=tmp_path / "older.csv")


def test_a_bundle_with_a_line_missing_is_refused(out, tmp_path):
    edited_bundle(out / "model", tmp_path / "m", lambda i: i["members"][1]["age_lines"].pop())
    with pytest.raises(UserError, match="adjustment for age is for other folds"):
        load_bundle(tmp_path / "m")


@pytest.mark.parametrize("name", ["run-1/model", "bundle-2", "bundle-3"])
def test_an_earlier_bundle_ignores_an_age_and_says_so(name):
    old = Predictor(load_bundle(STORED / name))
    slices = old.prepare_scan([min((STORED / "phantoms").rglob("*.jpg")).read_bytes()])
    without, given = old.predict(slices), old.predict(slices, 80)
    assert given.probabilities == without.probabilities and not given.adjusted_for_age
    assert without.notes == [] and "ignored the age" in given.notes[0]


def reason_for(controls, patients, config=None, classes=(CONTROL, PATIENT), recorded=None):
    label = np.repeat([0, 1], [len(controls), len(patients)])
    cohort = Cohort([*classes], np.arange(len(label)), label, assign_folds(label, 5, 0), 0)
    audit = SimpleNamespace(usable=pd.DataFrame({"age": [*controls, *patients]}))
    protocol = SimpleNamespace(cohort=cohort, folds=5, data=SimpleNamespace(audit=audit))
    return choose_age_adjustment(config or RunConfig(), protocol, recorded).reason


def test_each_reason_not_to_adjust():
    ages, unknown = np.linspace(60, 90, 20), [np.nan] * 20
    assert reason_for(ages, ages) == reason_for([*ages, *unknown], [*ages, *unknown]) == ""
    assert "this cohort has 19" in reason_for([*ages[1:], *unknown], ages)
    assert "no label table" in reason_for(unknown, unknown)
    assert "only the controls" in reason_for(ages, unknown)
    assert "too close in age" in reason_for(np.linspace(69, 71, 40), ages)
    assert "one class of healthy controls" in reason_for(ages, ages, classes=("MCI", "AD"))
    assert "--no-age-adjustment" in reason_for(ages, ages, RunConfig(age_adjustment=False))
    assert "paper" in reason_for(ages, ages, RunConfig(protocol=Protocol.PAPER))
    assert "earlier release" in reason_for(ages, ages, recorded={"seed": 0})
    assert all(reason_for(ages, ages, config_for(column, RunConfig())) for column in COLUMNS)

"""The ensemble's statistics, on simulated members whose true odds are known."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import recipe
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from ad_ray.data.folds import assign_folds
from ad_ray.evaluation.calibration import COVERAGE, fit_calibration
from ad_ray.evaluation.ensemble import fit_ensemble
from ad_ray.evaluation.metrics import calibration_error
from ad_ray.evaluation.summary import LogitPredictions

CLASSES = ["NonDemented", "Mild", "Severe"]
SHARES = [0.5, 0.35, 0.15]
CNNS = [recipe("small-cnn"), recipe("cnn32")]


def simulate(subjects, seed, slices=1, slice_noise=0):
    """An overconfident member with the wrong priors, a loud useless one, and the true odds."""
    rng = np.random.default_rng(seed)
    label = rng.choice(3, subjects, p=SHARES)
    evidence = np.eye(3)[label] + rng.normal(size=(subjects, 3))
    subject = np.arange(subjects).repeat(slices)
    seen = evidence[subject] + slice_noise * rng.normal(size=(len(subject), 3))
    logits = np.stack([2 * seen + [0, 0, 1], 2 * rng.normal(size=(subjects, 3))[subject]])
    truth = softmax(evidence + np.log(SHARES), axis=1)
    return LogitPredictions(CLASSES, label[subject], subject, logits), truth


def calibrate(scored):
    return fit_calibration(scored.logits, scored.label, scored.subject, [0, 1])


def test_the_true_odds_are_recovered_and_a_useless_member_is_dropped():
    calibration, (unseen, truth) = calibrate(simulate(3000, 0)[0]), simulate(3000, 1)
    probabilities = calibration.probabilities(unseen.logits)
    assert np.abs(probabilities - truth).mean() < 0.02
    assert calibration.shares[1] < 0.05
    raw = softmax(unseen.logits[0], axis=1)
    assert calibration_error(unseen.label, probabilities) < 0.03
    assert calibration_error(unseen.label, raw) > 0.15


def test_the_threshold_has_the_best_balanced_accuracy_even_when_disease_is_rare():
    scored, unseen = (simulate(6000, seed)[0] for seed in (0, 1))
    calibration = calibrate(scored.only((scored.label == 0) | (scored.subject % 5 == 0)))
    probabilities, ill = calibration.probabilities(unseen.logits), unseen.label > 0

    def balanced(positive):
        return (positive[ill].mean() + 1 - positive[~ill].mean()) / 2

    best = max(balanced(1 - probabilities[:, 0] > t) for t in np.linspace(0, 1, 101))
    assert balanced(calibration.positive(probabilities, 0)) > best - 0.01
    assert balanced(probabilities.argmax(axis=1) > 0) < best - 0.05


def test_the_scores_count_the_verdict_which_never_contradicts_the_decision():
    ensemble = fit_ensemble(simulate(400, 0)[0], np.arange(400) % 5, CNNS)
    answers, decision = ensemble.answers["subject"], ensemble.describe()["subject"]["decision"]
    confusion = np.array(ensemble.summarize(("subject",), 0)["subject"]["confusion"])
    assert confusion[1:, 1:].sum() / confusion[1:].sum() == pytest.approx(decision["sensitivity"])
    assert answers.plausible[np.arange(400), answers.predicted].all()

    calibration, probabilities = answers.calibration, answers.probabilities
    verdict = calibration.verdict(probabilities, 0)
    assert np.array_equal(verdict > 0, calibration.positive(probabilities, 0))
    assert np.array_equal(verdict[verdict > 0], 1 + probabilities[verdict > 0, 1:].argmax(axis=1))
    assert (verdict != probabilities.argmax(axis=1)).sum() > 20


@pytest.mark.parametrize("slices", [1, 8])
def test_sets_cover_each_class_at_the_stated_rate(slices):
    unseen, covered = simulate(2000, 999, slices, 0.5)[0], []
    for seed in range(25):
        calibration = calibrate(simulate(200, seed, slices, 0.5)[0])
        sets = calibration.plausible(calibration.probabilities(unseen.logits), 0)
        covered.append([sets[unseen.label == c, c].mean() for c in range(3)])
    assert np.mean(covered, axis=0) == pytest.approx([COVERAGE + 0.015] * 3, abs=0.035)


def test_a_class_of_few_people_is_never_ruled_out_however_many_slices_they_have():
    scored = simulate(200, 0, slices=32, slice_noise=1)[0]
    two = np.unique(scored.subject[scored.label == 2])[:2]
    limits = calibrate(
        scored.only((scored.label < 2) | np.isin(scored.subject, two))
    ).plausible_from
    assert limits[2] == 0 and min(limits[:2]) > 0


def test_nobody_is_answered_by_anything_fitted_to_their_own_label():
    scored, fold = simulate(100, 0, 4, 1)[0], np.arange(100).repeat(4) % 5
    relabelled = replace(scored, label=np.where(fold == 0, (scored.label + 1) % 3, scored.label))
    before, after = (fit_ensemble(one, fold, CNNS).answers for one in (scored, relabelled))
    for level, answers in before.items():
        own = answers.subject % 5 == 0
        for part in ("probabilities", "plausible", "predicted"):
            old, new = getattr(answers, part), getattr(after[level], part)
            assert np.array_equal(old[own], new[own]) and not np.array_equal(old[~own], new[~own])


def test_slices_and_people_are_calibrated_apart():
    scored, fold = simulate(300, 0, 16, 2)[0], np.arange(300).repeat(16) % 5
    answers = fit_ensemble(scored, fold, [CNNS[0], recipe("tissue-linear")]).answers
    one, whole = answers["slice"].calibration, answers["subject"].calibration
    assert (one.voters, whole.voters) == ([0], [0, 1])
    assert one.weights[0] < whole.weights[0] / 2
    lone = fit_ensemble(scored.member(0), fold, [recipe("tissue-linear")])
    assert lone.answers["slice"].calibration.voters == [0]


@pytest.mark.parametrize("seed", range(3))
def test_a_model_of_people_stands_unless_a_fit_clearly_beats_it(seed):
    scored, truth = simulate(200, seed)
    (overconfident, useless), members = scored.logits, [recipe("tissue-linear"), CNNS[0]]

    def answers(*logits):
        ensemble = fit_ensemble(
            replace(scored, logits=np.stack(logits)), scored.subject % 5, members
        )
        return ensemble.answers["subject"]

    assert answers(np.log(truth), overconfident).probabilities == pytest.approx(truth, abs=1e-4)
    assert answers(np.log(truth) / 2, useless).calibration.weights == pytest.approx([2, 0], abs=0.6)
    assert answers(overconfident, useless).calibration.weights[0] < 0.7
    assert answers(useless, overconfident).calibration.shares[1] > 0.7


def test_the_gain_over_a_member_is_paired():
    ensemble = fit_ensemble(simulate(300, 0)[0], np.arange(300) % 5, CNNS)
    good, useless = (ensemble.gain_over_member(member, 0)["interval"] for member in (0, 1))
    assert -0.06 < good[0] < 0 < good[1] < 0.06 and useless[0] > 0.1


@settings(max_examples=25)
@given(
    counts=st.tuples(st.integers(4, 12), st.integers(2, 6), st.integers(1, 3)),
    scale=st.sampled_from([0, 1e-6, 1, 1e4]),
    signal=st.sampled_from([-50, 0, 50]),
    folds=st.integers(2, 5),
)
def test_any_cohort_that_can_train_gets_sound_answers(counts, scale, signal, folds):
    label = np.repeat(range(3), counts)
    noise = np.random.default_rng(0).normal(size=(2, len(label), 3))
    scored = LogitPredictions(
        CLASSES, label, np.arange(len(label)), scale * noise + signal * np.eye(3)[label]
    )
    for answers in fit_ensemble(scored, assign_folds(label, folds, 0), CNNS).answers.values():
        assert answers.probabilities.sum(axis=1) == pytest.approx(1)
        assert answers.plausible.any(axis=1).all() and min(answers.calibration.weights) >= 0

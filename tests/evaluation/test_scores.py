import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

from ad_ray.evaluation.averaging import subject_probabilities
from ad_ray.evaluation.intervals import WeightedScorer
from ad_ray.evaluation.metrics import score
from ad_ray.evaluation.summary import LogitPredictions


def scored(labels, slices, logits):
    subject = np.arange(len(labels)).repeat(slices)
    return LogitPredictions(
        ["NonDemented", "Demented"], labels[subject], subject, logits[None, subject]
    )


def test_scores_worked_out_by_hand():
    labels, answers = np.array([0, 0, 0, 0, 1, 1]), np.array([0, 0, 0, 1, 1, 0])
    scores = score(["NonDemented", "Demented"], labels, np.eye(2)[answers] * 0.6 + 0.2, answers)
    expected = {
        **{"accuracy": 4 / 6, "balanced_accuracy": 0.625, "auc": 0.625, "kappa": 0.25},
        **{"mcc": 0.25, "precision_Demented": 0.5, "recall_Demented": 0.5, "f1_Demented": 0.5},
        **{"specificity_Demented": 0.75, "macro_f1": 0.625, "weighted_f1": 4 / 6},
        "log_loss": -(4 * np.log(0.8) + 2 * np.log(0.2)) / 6,
    }
    assert {key: scores[key] for key in expected} == pytest.approx(expected)


@settings(max_examples=40)
@given(st.integers(0, 999), st.sampled_from(["NonDemented", "a"]), st.integers(2, 3))
def test_the_intervals_formulas_agree_with_scikit_learn(seed, first_class, classes_present):
    rng, classes = np.random.default_rng(seed), [first_class, "b", "c"]
    labels = rng.permutation(np.arange(30) % classes_present)
    probabilities = softmax(rng.integers(0, 1 + seed % 3, (30, 3)), axis=1)  # Full of ties.
    weights = rng.integers(1, 4, 30)
    columns = np.column_stack([weights[::-1], weights])
    said = rng.integers(3, size=30)
    scorer = WeightedScorer(classes, labels, probabilities, said)
    fast = {key: values[1] for key, values in scorer.scores(columns).items()}
    expected = score(classes, *(a.repeat(weights, axis=0) for a in (labels, probabilities, said)))
    assert fast == pytest.approx({key: expected[key] for key in fast}, abs=1e-9)
    if first_class == "NonDemented":
        auc = metrics.roc_auc_score(labels > 0, -probabilities[:, 0], sample_weight=weights)
        assert fast["auc"] == pytest.approx(auc)


def test_more_slices_of_the_same_people_do_not_narrow_an_interval():
    labels = np.arange(40) % 2
    logits = np.random.default_rng(0).normal(np.eye(2)[labels])
    once, repeated = (
        scored(labels, slices, logits).summarize(("slice",), 0)["slice"]["intervals"]["auc"]
        for slices in (1, 30)
    )
    assert repeated == pytest.approx(once)
    assert 0.15 < once[1] - once[0] < 0.4


def test_the_baseline_answers_the_largest_class_with_the_classes_shares():
    rows = scored(np.array([1] * 7 + [0] * 3), np.arange(1, 11), np.ones((10, 2)))
    baseline = rows.summarize_baseline(("subject",), 0)
    assert baseline["class"] == "Demented"
    assert (baseline["subject"]["accuracy"], baseline["subject"]["auc"]) == (0.7, 0.5)
    assert baseline["subject"]["log_loss"] == pytest.approx(-0.7 * np.log(0.7) - 0.3 * np.log(0.3))


def test_a_person_gets_each_models_mean_logits():
    logits = np.array([[[0, 4.0], [0, 1], [0, -2]], [[0, 0], [0, 0], [0, 0]]])
    pooled = subject_probabilities(logits, np.array([0, 1, 0]))
    np.testing.assert_allclose(pooled[:, 1], (softmax([0, 1])[1] + 0.5) / 2)

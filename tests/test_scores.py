import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

from ad_ray.data.folds import Cohort
from ad_ray.evaluation.metrics import Scorer
from ad_ray.evaluation.pooling import person_probabilities
from ad_ray.evaluation.summary import summarize, summarize_baseline


def cohort_of(labels, slices):
    person = np.arange(len(labels)).repeat(slices)
    return Cohort(["NonDemented", "Demented"], person, labels, labels * 0, 0)


@given(st.integers(0, 999))
def test_scores_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(30) % 3)
    probabilities = softmax(rng.integers(0, 3, (30, 3)), axis=1)  # Full of ties.
    weights, answers = rng.integers(1, 4, 30), probabilities.argmax(axis=1)
    weighted = {"sample_weight": weights}

    scores = Scorer(["NonDemented", "b", "c"], labels, probabilities).scores(weights)
    expected = {
        "auc": metrics.roc_auc_score(labels > 0, -probabilities[:, 0], **weighted),
        "accuracy": metrics.accuracy_score(labels, answers, **weighted),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, answers, **weighted),
        "recall_c": metrics.recall_score(labels, answers, average=None, **weighted)[2],
    }
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    without_controls = Scorer(["a", "b", "c"], labels, probabilities).scores(weights)
    assert without_controls["auc"] == pytest.approx(
        metrics.roc_auc_score(labels, probabilities, multi_class="ovr", **weighted)
    )


def test_more_slices_of_the_same_people_do_not_narrow_an_interval():
    labels = np.arange(40) % 2
    logits = np.random.default_rng(0).normal(np.eye(2)[labels])[None]
    once = summarize(cohort_of(labels, 1), logits)["slice"]["intervals"]["auc"]
    repeated = summarize(cohort_of(labels, 30), logits.repeat(30, axis=1))["slice"]["intervals"]
    assert repeated["auc"] == pytest.approx(once)
    assert 0.15 < once[1] - once[0] < 0.4


def test_the_baseline_answers_the_largest_class():
    baseline = summarize_baseline(cohort_of(np.array([1] * 7 + [0] * 3), np.arange(1, 11)))
    assert baseline["class"] == "Demented"
    assert (baseline["subject"]["accuracy"], baseline["subject"]["auc"]) == (0.7, 0.5)


def test_a_person_gets_each_models_mean_logits():
    logits = np.array([[[0, 4.0], [0, 1], [0, -2]], [[0, 0], [0, 0], [0, 0]]])
    pooled = person_probabilities(logits, np.array([0, 1, 0]))
    np.testing.assert_allclose(pooled[:, 1], (softmax([0, 1])[1] + 0.5) / 2)

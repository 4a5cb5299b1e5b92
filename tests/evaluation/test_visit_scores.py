"""Neither more visits nor more repeats count as more subjects."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from ad_ray.evaluation.calibration import fit_calibration
from ad_ray.evaluation.intervals import Bootstrap
from ad_ray.evaluation.repeats import repeat_metrics
from ad_ray.evaluation.summary import LogitPredictions

CLASSES = ["NonDemented", "Demented"]
SUBJECTS = np.arange(80)
AGES = pd.DataFrame({"age": 50.0 + SUBJECTS // 2})


def answers(seed):
    label = SUBJECTS % 2
    logits = np.random.default_rng(seed).normal(size=(1, len(label), 2)) + np.eye(2)[label]
    return LogitPredictions(CLASSES, label, SUBJECTS, logits)


def with_visits(scored, counts):
    """Every visit of a subject gives the same answer, and so tells nothing new."""
    rows = SUBJECTS.repeat(counts)
    return replace(scored.only(rows), visits=np.arange(len(rows)))


def test_visits_that_tell_nothing_new_leave_the_interval_as_wide():
    once, often = (
        one.summarize(("subject",), 0)["subject"]
        for one in (answers(0), with_visits(answers(0), 9))
    )
    assert (often["count"], often["people"]) == (720, 80) and "people" not in once
    assert often["intervals"]["auc"] == pytest.approx(once["intervals"]["auc"])


def test_a_subject_with_many_visits_counts_once_in_the_calibration():
    once, often = (
        fit_calibration(one.logits, one.label, one.subject, [0])
        for one in (answers(0), with_visits(answers(0), np.where(SUBJECTS < 3, 50, 1)))
    )
    for key, values in once.model_dump().items():
        assert getattr(often, key) == pytest.approx(values, abs=5e-3)  # Only the prior moves.


def test_a_converter_is_scored_at_each_visit():
    label, subject = np.array([1, 0, 0, 1, 0]), np.array([0, 0, 0, 0, 1])
    logits = np.log([[[0.1, 0.9], [0.8, 0.2], [0.8, 0.2], [0.1, 0.9], [0.6, 0.4]]])
    scored = LogitPredictions(CLASSES, label, subject, logits, visits=np.array([1, 0, 0, 1, 2]))
    rows = scored.at("subject")
    assert (rows.label.tolist(), rows.subject.tolist()) == ([0, 1, 0], [0, 0, 1])
    assert rows.probabilities[:, 1] == pytest.approx([0.2, 0.9, 0.4])


def test_no_resample_misses_a_class_that_only_converters_have():
    courses = [[0, 2], [0], [1, 2], [1]]  # Subjects are drawn within the classes 0 and 1.
    label = np.concatenate(courses)
    subject = np.arange(len(courses)).repeat([*map(len, courses)])
    drawn = Bootstrap.of(list("abc"), label, subject, np.eye(3)[label], 0)
    assert np.isfinite(list(drawn.resamples.values())).all()


def test_identical_repeats_leave_the_interval_as_wide():
    auc = repeat_metrics([answers(0)] * 4, AGES, 0)["repeats"]["scores"]["auc"]
    alone = Bootstrap.of(CLASSES, *answers(0).at("subject"), 0)
    assert auc["interval"] == pytest.approx(alone.intervals()["auc"]) and auc["sd"] == 0
    assert repeat_metrics([answers(0)], AGES, 0) == {}


def test_repeats_give_the_mean_and_spread_of_scikit_learns_scores():
    repeats, older = [answers(seed) for seed in range(3)], AGES["age"] >= 60
    scores = repeat_metrics(repeats, AGES, 0)["repeats"]["scores"]
    label, risks = repeats[0].label, [one.at("subject").probabilities[:, 1] for one in repeats]
    for key, expected in {
        "auc": [roc_auc_score(label, risk) for risk in risks],
        "auc_60_or_more": [roc_auc_score(label[older], risk[older]) for risk in risks],
        "sensitivity": [recall_score(label, risk > 0.5) for risk in risks],
        "specificity": [recall_score(label, risk > 0.5, pos_label=0) for risk in risks],
    }.items():
        found = scores[key]
        assert found["each"] == pytest.approx(expected)
        assert (found["mean"], found["sd"]) == pytest.approx(
            (np.mean(expected), np.std(expected, ddof=1))
        )

"""A regression's folds, weights, intervals and scores."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import recipe
from sklearn import metrics

from ad_ray.data.target import Target
from ad_ray.evaluation.regression.cross_fitting import HeldOutValues
from ad_ray.evaluation.regression.fitted import Pool
from ad_ray.evaluation.regression.scores import describe_estimates, summarize
from ad_ray.runs.regression.config import balanced_folds, for_regression


def held_out(rng, count=60):
    """Two members, whose errors are independent and have deviations of 1 and 2."""
    value, subject = rng.normal(25, 4, count), np.arange(count)
    by_member = value + rng.normal(size=(2, count)) * [[1], [2]]
    return HeldOutValues(subject, subject % 5, value, rng.uniform(60, 90, count), by_member)


@pytest.mark.parametrize("seed", range(3))
def test_the_scores_are_those_of_scikit_learn_in_any_units(seed):
    rng = np.random.default_rng(seed)
    rows, unit = held_out(rng), 1000.0 ** (seed - 1)
    value, estimate = unit * (1e4 + rows.value), unit * (1e4 + rows.by_member[1])
    scores = summarize(rng.integers(30, size=60), value, estimate, seed)
    expected = {
        "mae": metrics.mean_absolute_error(value, estimate),
        "rmse": metrics.root_mean_squared_error(value, estimate),
        "r2": metrics.r2_score(value, estimate),
        "r": np.corrcoef(value, estimate)[0, 1],
    }
    for key, score in expected.items():
        low, high = scores["intervals"][key]
        assert scores[key] == pytest.approx(score) and low < score < high


def test_more_rows_of_the_same_subjects_narrow_no_interval():
    rows = held_out(np.random.default_rng(0))
    columns = rows.subject, rows.value, rows.by_member[0]
    once, often = (summarize(*(one.repeat(times) for one in columns), 0) for times in (1, 9))
    for key, interval in once["intervals"].items():
        assert often["intervals"][key] == pytest.approx(interval)


def test_scores_stay_finite_where_nearly_everyone_has_the_same_value():
    scores = summarize(np.arange(10), np.array([30.0] * 9 + [20]), np.full(10, 29.0), 0)
    assert (scores["r"], scores["r2"]) == (0, 0)
    assert np.isfinite(list(scores["intervals"].values())).all()


def test_weights_follow_the_errors_and_intervals_cover_new_subjects():
    rng, covered, weights = np.random.default_rng(0), [], []
    for _ in range(200):
        pool, new = held_out(rng).fit_pool([0, 1]), held_out(rng)
        covered.append(np.abs(pool.weights @ new.by_member - new.value) <= pool.half_width)
        weights.append(pool.weights)
    assert np.mean(weights, axis=0) == pytest.approx([0.8, 0.2], abs=0.02)
    assert 0.89 < np.mean(covered) < 0.92


def test_a_subject_with_many_visits_counts_once_in_an_interval():
    subject, misses = np.r_[np.arange(19), [0] * 100], np.r_[np.arange(19.0), [0] * 100]
    assert Pool.fit([0], misses[None], np.zeros(119), subject).half_width == 17


def test_a_folds_own_values_change_neither_its_answers_nor_its_baselines():
    rows = held_out(np.random.default_rng(0))
    own = rows.fold == 2

    def answers(one):
        pooled, baselines = one.estimates([0, 1]), one.baselines()
        return np.stack([pooled.estimate, pooled.half_width, baselines.mean, baselines.by_age])

    is_same = answers(rows) == answers(replace(rows, value=rows.value + 9 * own))
    assert is_same[:, own].all() and not is_same[:, ~own].any()


@pytest.mark.parametrize(("unknown", "count"), [(0, 60), (20, 40), (55, None), (60, None)])
def test_age_alone_is_scored_where_enough_ages_are_known(unknown, count):
    rows = held_out(np.random.default_rng(0))
    rows.age[:unknown] = np.nan
    scores = describe_estimates({"subject": rows.estimates([0])}, rows.baselines(), 0)["age_alone"]
    assert (scores and scores["subject"]["count"]) == count


def test_age_is_recognised_by_its_values():
    images = pd.DataFrame({"path": ["a", "b", "c"], "age": [70, np.nan, 81]})
    assert Target("years", {"a": 70, "b": 75, "c": 81}).is_age(images)
    assert not Target("onset", {"a": 70, "b": 75, "c": 80}).is_age(images)


@pytest.mark.parametrize("seed", range(5))
def test_every_fold_gets_its_share_of_each_range_of_values(seed):
    rng = np.random.default_rng(seed)
    values, folds = rng.exponential(3, rng.integers(20, 90)).round(), int(rng.integers(2, 8))
    fold = balanced_folds(values, folds, seed)
    for limit in np.unique(values):
        assert np.ptp(np.bincount(fold[values <= limit], minlength=folds)) <= 1
    assert not np.array_equal(fold, balanced_folds(values, folds, seed + 1))


def test_a_recipe_loses_the_settings_that_need_classes_and_says_so():
    adapted, (note,) = for_regression(recipe("light-cnn"), [])
    assert (adapted.imbalance, adapted.monitor) == ("none", "loss")
    assert "imbalance = opposite-frequency, monitor = accuracy" in note
    assert for_regression(recipe("tissue-linear"), []) == (recipe("tissue-linear"), [])

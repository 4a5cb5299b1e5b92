"""The age-matched AUC, age alone, false alarms by age and predictive values."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import beta
from sklearn.metrics import roc_auc_score

from ad_ray.evaluation.age_matching import MatchedPairs, has_partner
from ad_ray.evaluation.beside_age import with_age_metrics
from ad_ray.evaluation.shares import predictive_values
from ad_ray.evaluation.summary import LogitPredictions, describe_scoring
from ad_ray.report.headlines import headline

CLASSES = ["NonDemented", "Demented"]
ROWS = st.tuples(st.booleans(), st.integers(600, 680), st.integers(0, 5), st.integers(0, 3))


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr("ad_ray.evaluation.intervals.RESAMPLES", 100)


def predictions_of(label, logit, visits=1, classes=CLASSES):
    """Each subject has the same answer at each of their visits."""
    subject = np.repeat(np.arange(len(label)), visits)
    logits = np.zeros((1, len(subject), len(classes)))
    logits[0, :, 1] = np.asarray(logit)[subject]
    rows = np.arange(len(subject)) if visits > 1 else None
    return LogitPredictions(classes, np.asarray(label)[subject], subject, logits, visits=rows)


def metrics_of(label, logit, age, unadjusted=None, **options):
    predictions = predictions_of(label, logit, **options)
    metrics = {
        "protocol": "subject",
        "synthetic": False,
        **describe_scoring(predictions.classes, 0),
        **predictions.summarize(("subject",), 0),
        "baseline": {"class": CLASSES[0], "subject": {"accuracy": 0.5}},
    }
    table = pd.DataFrame({"age": np.asarray(age, float)[predictions.subject]})
    other = None if unadjusted is None else predictions_of(label, unadjusted, **options)
    metrics = with_age_metrics(metrics, predictions, table, 0, other)
    return json.loads(json.dumps(metrics, allow_nan=False))


@pytest.fixture(scope="module")
def cohort():
    """Labels, ages that are ten years higher in patients, and a sign of the disease alone."""
    rng, label = np.random.default_rng(0), np.arange(200) % 2
    return label, rng.normal(68 + 10 * label, 8).round(), rng.normal(1.5 * label - 0.75)


@settings(max_examples=150, derandomize=True)
@given(st.lists(ROWS, min_size=1, max_size=40))
def test_the_matched_auc_is_that_of_listing_every_pair(rows):
    is_class, tenths, score, weight = map(np.array, zip(*rows, strict=True))
    is_pair = (is_class[:, None] & ~is_class) & (abs(tenths[:, None] - tenths) <= 30)
    pairs, won = is_pair * np.outer(weight, weight), (np.sign(score[:, None] - score) + 1) / 2
    expected = (pairs * won).sum() / pairs.sum() if pairs.any() else np.nan
    found = MatchedPairs(is_class, tenths / 10, score).auc(weight[:, None])
    assert found.item() == pytest.approx(expected, nan_ok=True)
    assert (has_partner(is_class, tenths / 10) == (is_pair | is_pair.T).any(axis=0)).all()


def test_400_million_pairs_take_little_memory():
    rng, is_class = np.random.default_rng(0), np.arange(40_000) % 2 == 1
    age, score = rng.uniform(70, 73, len(is_class)), rng.normal(is_class)
    tracemalloc.start()
    found = MatchedPairs(is_class, age, score).auc(np.ones((len(age), 1), np.int32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.item() == pytest.approx(roc_auc_score(is_class, score)) and peak < 40e6


def test_a_model_of_age_is_not_credited_with_the_disease(cohort):
    label, age, _ = cohort
    metrics = metrics_of(label, (age - 73) / 10, age)
    assert metrics["subject"]["auc"] > 0.75 > 0.6 > metrics["subject"]["auc_age_matched"]
    for found in metrics["age"]["auc"].values():
        assert found["age_alone"]["gain_interval"] == [0, 0]
    first = headline(metrics).split(". ")[0]
    assert "the age-matched AUC" in first and "not shown to be better" in first
    old = ((age >= 80) & (label == 0)).sum()
    assert f"it flags {old} of {old} aged 80 or more and 0 of" in headline(metrics)


def test_a_model_of_the_disease_stands_beside_age_alone_and_the_unadjusted_one(cohort):
    label, age, disease = cohort
    metrics = metrics_of(label, disease, age, unadjusted=(age - 73) / 10)
    aucs, older = metrics["age"]["auc"], age >= 60
    assert aucs["all"]["age_alone"]["auc"] == pytest.approx(roc_auc_score(label, age))
    assert aucs["all"]["unadjusted"]["auc"] == pytest.approx(roc_auc_score(label, age))
    assert aucs["all"]["model"]["interval"] == metrics["subject"]["intervals"]["auc"]
    expected = roc_auc_score(label[older], disease[older])
    assert aucs["60 and over"]["model"]["auc"] == pytest.approx(expected)
    assert "and better than age alone" in headline(metrics)
    young = metrics["age"]["false_alarms"]["under 70"]
    assert young["model"]["flagged"] == ((age < 70) & (label == 0) & (disease > 0)).sum()
    assert young["unadjusted"]["flagged"] == 0 < young["unadjusted"]["interval"][1]


def test_more_visits_of_the_same_people_narrow_no_interval(cohort):
    label, age, disease = cohort
    once, thrice = (metrics_of(label, disease, age, visits=count) for count in (1, 3))
    assert "On 600 visits of 200 people" in headline(thrice)
    for find in (
        lambda metrics: metrics["subject"]["intervals"]["auc_age_matched"],
        lambda metrics: metrics["age"]["false_alarms"]["all"]["model"]["interval"],
    ):
        assert find(thrice) == pytest.approx(find(once))


@pytest.mark.parametrize("oldest_control", [60, 69])
def test_classes_that_hardly_share_an_age_get_no_verdict(oldest_control):
    label, age = np.repeat([0, 1], 10), [*range(50, 59), oldest_control, *range(70, 80)]
    metrics = metrics_of(label, label - 0.5, age)
    assert (metrics["subject"]["auc_age_matched"] is None) == (oldest_control == 60)
    assert "auc_age_matched" not in metrics["subject"]["intervals"]
    text = headline(metrics)
    assert "to tell the disease from age" in text and "better than chance" not in text


def test_unknown_ages_are_left_out_and_counted(cohort):
    label, age, disease = cohort
    some = metrics_of(label, disease, np.where(np.arange(200) < 150, age, np.nan))
    assert some["age"]["unknown"] == 50
    assert some["age"]["auc"] == metrics_of(label[:150], disease[:150], age[:150])["age"]["auc"]
    of_patients = metrics_of(label, disease, np.where(label, age, np.nan))
    assert not of_patients["age"]["auc"] and "the AUC (" in headline(of_patients)
    assert "age" not in metrics_of(label, disease, age * np.nan)


def test_without_controls_the_classes_are_paired_and_nothing_is_a_false_alarm(cohort):
    label, age, disease = cohort
    found, usual = (metrics_of(label, disease, age, classes=c) for c in (["AD", "MCI"], CLASSES))
    assert found["subject"]["auc_age_matched"] == pytest.approx(usual["subject"]["auc_age_matched"])
    assert "false_alarms" not in found["age"]
    assert not predictive_values(predictions_of(label, disease, classes=["AD", "MCI"]), [0.1])


def test_predictive_values_follow_bayes_with_intervals_from_both_shares():
    label, logit = np.repeat([1, 1, 0, 0], [40, 10, 5, 45]), np.repeat([1, -1] * 2, [40, 10, 5, 45])
    (found,) = predictive_values(predictions_of(label, logit), [0.1])
    assert (found["ppv"], found["npv"]) == pytest.approx((0.08 / 0.17, 0.81 / 0.83))
    rng = np.random.default_rng(0)
    hits, false_alarms = rng.beta(40.5, 10.5, 200_000), rng.beta(5.5, 45.5, 200_000)
    ends = np.quantile(hits / (hits + 9 * false_alarms), [0.025, 0.975])
    assert [found["ppv_low"], found["ppv_high"]] == pytest.approx(ends, abs=0.005)
    assert found["sensitivity_low"] == pytest.approx(beta.ppf(0.025, 40.5, 10.5))


def test_no_false_alarm_in_twenty_is_no_certainty_and_no_alarm_has_no_value():
    label = np.arange(40) % 2
    (perfect,) = predictive_values(predictions_of(label, label - 0.5), [0.01])
    assert perfect["ppv"] == perfect["ppv_high"] == 1 and perfect["ppv_low"] < 0.1
    (silent,) = predictive_values(predictions_of(label, label - 2), [0.01])
    assert silent["ppv"] is None and silent["npv"] == pytest.approx(0.99)

"""Scores per subject by age, sex and site."""

from typing import Any

import numpy as np
import pandas as pd

from ad_ray.data.source import COVARIATES
from ad_ray.evaluation.intervals import Bootstrap
from ad_ray.evaluation.summary import Predictions

AGED_60_OR_MORE = "60 and over"
_AGES = {"under 60": 60, "60–69": 70, "70–79": 80, "80 and over": np.inf}
_SCORES = ("auc", "balanced_accuracy", "accuracy")
_FEWEST_FOR_INTERVALS = 10
_MOST_GROUPS = 100
_UNKNOWN = "unknown"


def subgroup_metrics(predictions: Predictions, table: pd.DataFrame, seed: int) -> dict[str, Any]:
    """Score the subjects of each age band, sex and site. A group of one class has only an accuracy.

    Args:
        table: The covariates, with a row for each slice of `predictions`.

    Returns:
        `groups`, as metrics.json has it, or an empty dictionary if no covariate is known.
    """
    by_age = table[COVARIATES].assign(subject=predictions.subject).sort_values("age")
    subjects = by_age.groupby("subject").first()  # At their first scan.
    (label, _, probabilities), predicted = (
        predictions.at("subject"),
        predictions.predicted("subject"),
    )

    def scores(rows: np.ndarray) -> dict[str, Any]:
        found: dict[str, Any] = {"count": int(rows.sum()), "intervals": {}}
        if len(set(label[rows])) < 2:
            return {**found, "accuracy": np.mean(predicted[rows] == label[rows])}
        drawn = Bootstrap.of(
            predictions.classes,
            label[rows],
            np.flatnonzero(rows),
            probabilities[rows],
            seed,
            predicted[rows],
        )
        if rows.sum() >= _FEWEST_FOR_INTERVALS:
            found["intervals"] = {k: v for k, v in drawn.intervals().items() if k in _SCORES}
        return {**found, **{key: drawn.scores[key] for key in _SCORES}}

    ages = pd.cut(subjects["age"].astype(float), [0, *_AGES.values()], False, list(_AGES))
    by = {"age": ages, **{key: subjects[key].replace("", None) for key in ("sex", "site")}}
    tables = {}
    for key, values in by.items():
        if 0 < len(names := [*values.dropna().sort_values().unique()]) <= _MOST_GROUPS:
            groups = {name: values == name for name in names}
            if key == "age":  # Young controls are easy to tell from patients by age alone.
                groups[AGED_60_OR_MORE] = subjects["age"].astype(float) >= 60
            groups[_UNKNOWN] = values.isna() | groups.get(_UNKNOWN, False)
            tables[key] = {k: scores(rows.to_numpy()) for k, rows in groups.items() if rows.any()}
    return {"groups": tables} if tables else {}

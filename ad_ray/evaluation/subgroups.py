"""Scores per subject by age, sex, site and scanner."""

from typing import Any

import numpy as np
import pandas as pd

from ad_ray.evaluation.intervals import Bootstrap
from ad_ray.evaluation.summary import Predictions

AGED_60_OR_MORE, AGED_80_OR_MORE = "60 and over", "80 and over"
UNDER_70, EVERYONE = "under 70", "all"
AGE_BANDS = {
    "under 60": (0, 60),
    "60–69": (60, 70),
    "70–79": (70, 80),
    AGED_80_OR_MORE: (80, np.inf),
}
_AGES = {**AGE_BANDS, AGED_60_OR_MORE: (60, np.inf), UNDER_70: (0, 70), EVERYONE: (0, np.inf)}
CATEGORIES = ("sex", "site", "scanner")
_SCORES = ("auc", "balanced_accuracy", "accuracy")
_FEWEST_FOR_INTERVALS = 10
_MOST_GROUPS = 100
_UNKNOWN = "unknown"


def is_aged(age: np.ndarray, name: str) -> np.ndarray:
    """Tell which ages are in the range with this name. An unknown age is in none."""
    youngest, limit = _AGES[name]
    return (age >= youngest) & (age < limit)


def subgroup_metrics(predictions: Predictions, table: pd.DataFrame, seed: int) -> dict[str, Any]:
    """Score each age band, sex, site and scanner. A group of one class has only an accuracy.

    Args:
        table: The covariates, with a row for each slice of `predictions`.

    Returns:
        `groups`, as metrics.json has it, or an empty dictionary if no covariate is known.
    """
    (label, subject, probabilities), predicted = (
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
            subject[rows],
            probabilities[rows],
            seed,
            predicted[rows],
        )
        if len(set(subject[rows])) >= _FEWEST_FOR_INTERVALS:
            found["intervals"] = {k: v for k, v in drawn.intervals().items() if k in _SCORES}
        return {**found, **{key: drawn.scores[key] for key in _SCORES}}

    known = predictions.per_visit(table.filter(["age", *CATEGORIES]))
    tables = {
        key: {name: scores(rows) for name, rows in groups.items() if rows.any()}
        for key, values in known.items()
        if (groups := _by_age(values) if key == "age" else _by_value(values))
    }
    return {"groups": tables} if tables else {}


def _by_age(values: pd.Series) -> dict[str, np.ndarray]:
    if np.isnan(age := values.to_numpy(float)).all():
        return {}
    # Young controls are easy to tell from patients by age alone, so one group leaves them out.
    groups = {name: is_aged(age, name) for name in (*AGE_BANDS, AGED_60_OR_MORE)}
    return {**groups, _UNKNOWN: np.isnan(age)}


def _by_value(values: pd.Series) -> dict[str, np.ndarray]:
    if not 0 < len(names := sorted(set(values.dropna()) - {""})) <= _MOST_GROUPS:
        return {}
    groups = {name: (values == name).to_numpy() for name in names}
    return {**groups, _UNKNOWN: (values.isna() | values.isin(["", _UNKNOWN])).to_numpy()}

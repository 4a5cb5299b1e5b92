"""Shares of subjects, such as a sensitivity, and the predictive values that follow from two.

These use Jeffreys intervals. A bootstrap would claim that a share of 0 in 20 is exactly 0.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from ad_ray.data.classes import control_class
from ad_ray.evaluation.intervals import CONFIDENCE
from ad_ray.evaluation.summary import Predictions

USUAL_PREVALENCES = (0.01, 0.05, 0.1, 0.3)
_TAILS = np.array([1 - CONFIDENCE, 1 + CONFIDENCE]) / 2
_GRID = (np.arange(500) + 0.5) / 500


class Share(NamedTuple):
    """A share of some rows, and the number of independent subjects that they are worth."""

    value: float
    subjects: float

    @classmethod
    def of(cls, is_counted: np.ndarray, subject: np.ndarray) -> "Share":
        """A subject's visits are taken to agree, which gives Kish's effective sample size."""
        visits = np.unique(subject, return_counts=True)[1]
        return cls(float(is_counted.mean()), float(visits.sum() ** 2 / (visits**2).sum()))

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return quantiles of the share's Jeffreys posterior."""
        counted = self.value * self.subjects
        return betaincinv(counted + 0.5, self.subjects - counted + 0.5, levels)

    @property
    def interval(self) -> list[float]:
        """As [low, high]."""
        return _reaching(self.value, self.quantiles(_TAILS))


def predictive_values(
    predictions: Predictions, prevalences: Sequence[float]
) -> list[dict[str, Any]]:
    """Return what the answers for whole subjects would mean at each prevalence.

    Each row has `prevalence`, and then `sensitivity`, `specificity`, `ppv` and `npv`, each with
    its `_low` and `_high`. There are no rows unless both controls and patients were scored.
    """
    (label, subject, _), control = predictions.at("subject"), control_class(predictions.classes)
    is_patient, is_flagged = label != control, predictions.predicted("subject") != control
    if control is None or is_patient.all() or not is_patient.any():
        return []
    sensitivity = Share.of(is_flagged[is_patient], subject[is_patient])
    specificity = Share.of(~is_flagged[~is_patient], subject[~is_patient])
    spread = sensitivity.quantiles(_GRID)[:, None], specificity.quantiles(_GRID)
    rows = []
    for prevalence in prevalences:
        row: dict[str, Any] = {"prevalence": prevalence}
        for key, share in (("sensitivity", sensitivity), ("specificity", specificity)):
            row |= _columns(key, share.value, share.interval)
        points = _by_bayes(prevalence, np.array(sensitivity.value), np.array(specificity.value))
        for key, values in _by_bayes(prevalence, *spread).items():
            if np.isnan(point := float(points[key])):  # Nobody got that answer.
                row |= _columns(key, None, [None, None])
            else:
                row |= _columns(key, point, _reaching(point, np.quantile(values, _TAILS)))
        rows.append(row)
    return rows


def _by_bayes(
    prevalence: float, sensitivity: np.ndarray, specificity: np.ndarray
) -> dict[str, np.ndarray]:
    found, cleared = prevalence * sensitivity, (1 - prevalence) * specificity
    missed, false_alarms = prevalence * (1 - sensitivity), (1 - prevalence) * (1 - specificity)
    with np.errstate(invalid="ignore"):
        return {"ppv": found / (found + false_alarms), "npv": cleared / (cleared + missed)}


def _reaching(value: float, ends: np.ndarray) -> list[float]:
    """A posterior's quantiles never reach an estimate of 0 or 1."""
    return [min(value, float(ends[0])), max(value, float(ends[1]))]


def _columns(key: str, value: float | None, interval: Sequence[float | None]) -> dict[str, Any]:
    return {key: value, f"{key}_low": interval[0], f"{key}_high": interval[1]}

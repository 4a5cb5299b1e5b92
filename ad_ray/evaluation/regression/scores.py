"""A regression's scores, with intervals from resamples of the subjects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ad_ray.evaluation.calibration import COVERAGE
from ad_ray.evaluation.intervals import CONFIDENCE, RESAMPLES, bounds, resample_weights

_FEWEST_WITH_AGES = 10


@dataclass(frozen=True)
class Estimates:
    """The rows of one level, each a slice or a visit. Every array has a number for each."""

    subject: np.ndarray
    value: np.ndarray  # The truth.
    estimate: np.ndarray
    half_width: np.ndarray  # Of the conformal interval.


@dataclass(frozen=True)
class Baselines:
    """What is answered for each visit without its scan."""

    mean: np.ndarray
    by_age: np.ndarray  # NaN where the age is unknown, or is the target.


def summarize(
    subject: np.ndarray, value: np.ndarray, estimate: np.ndarray, seed: int
) -> dict[str, Any]:
    """Return the MAE, RMSE, R² and Pearson's r with their intervals, and the numbers of rows."""
    plain, drawn = _bootstrap(subject, value, estimate, seed)
    people = len(np.unique(subject))
    return {
        "count": len(value),
        **({"people": people} if people < len(value) else {}),
        **plain,
        "intervals": {key: bounds(one[np.isfinite(one)]) for key, one in drawn.items()},
    }


def describe_estimates(
    levels: dict[str, Estimates], baselines: Baselines, seed: int
) -> dict[str, Any]:
    """Return the part of metrics.json that has the scores of the answers and of the baselines."""
    metrics: dict[str, Any] = {
        "seed": seed,
        "intervals": {"confidence": CONFIDENCE, "resamples": RESAMPLES},
        "stated_coverage": COVERAGE,
    }
    for level, rows in levels.items():
        metrics[level] = {
            **summarize(rows.subject, rows.value, rows.estimate, seed),
            "coverage": float(np.mean(np.abs(rows.estimate - rows.value) <= rows.half_width)),
            "half_width": float(rows.half_width.mean()),
        }
    visits = levels["subject"]
    by_mean = _beside(visits, baselines.mean, seed)
    # The mean differs only between folds, so its correlation means nothing.
    del by_mean["subject"]["r"], by_mean["subject"]["intervals"]["r"]
    known = ~np.isnan(baselines.by_age)
    has_ages = len(set(visits.subject[known])) >= _FEWEST_WITH_AGES and np.ptp(visits.value[known])
    by_age = _beside(visits, baselines.by_age, seed) if has_ages else None
    return {**metrics, "baseline": by_mean, "age_alone": by_age}


def _beside(visits: Estimates, baseline: np.ndarray, seed: int) -> dict[str, Any]:
    """A baseline's scores on the rows that it answers, and the model's paired gain there."""
    known = ~np.isnan(baseline)
    rows = visits.subject[known], visits.value[known]
    (ours, our_draws), (theirs, their_draws) = (
        _bootstrap(*rows, one[known], seed) for one in (visits.estimate, baseline)
    )
    return {
        "subject": summarize(*rows, baseline[known], seed),
        "gain": {key: theirs[key] - ours[key] for key in ("mae", "rmse")},
        "gain_intervals": {k: bounds(their_draws[k] - our_draws[k]) for k in ("mae", "rmse")},
    }


def _bootstrap(
    subject: np.ndarray, value: np.ndarray, estimate: np.ndarray, seed: int
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """Each score as it is, and in every resample. The same subjects give the same resamples."""
    # Centred, so that the variances below lose no digits.
    error, x, y = estimate - value, value - value.mean(), estimate - estimate.mean()
    terms = np.stack([np.ones(len(x)), np.abs(error), error**2, x, y, x * x, y * y, x * y])
    number = np.unique(subject, return_inverse=True)[1]
    sums = np.stack([np.bincount(number, term) for term in terms])
    everyone = np.arange(sums.shape[1])
    weights = resample_weights(np.zeros_like(everyone), everyone, seed)
    plain = {key: float(score) for key, score in _scores(sums.sum(axis=1)).items()}
    return plain, _scores(np.hstack([sums @ block for block in weights]))


def _scores(sums: np.ndarray) -> dict[str, np.ndarray]:
    """R² is NaN in a resample whose values are all the same, and r is 0 for a constant."""
    mae, mse, x, y, xx, yy, xy = sums[1:] / sums[0]

    def variance(mean: np.ndarray, square: np.ndarray) -> np.ndarray:
        return np.where(square - mean**2 > 1e-9 * square, square - mean**2, np.nan)

    r = (xy - x * y) / np.sqrt(variance(x, xx) * variance(y, yy))
    return {
        "mae": mae,
        "rmse": np.sqrt(mse),
        "r2": 1 - mse / variance(x, xx),
        "r": np.nan_to_num(r),
    }

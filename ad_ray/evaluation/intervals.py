"""Confidence intervals, from resamples of the subjects.

A resample only changes the rows' weights, so ranks are found once, and many resamples are scored
at a time. That is far quicker than calling scikit-learn, against which these formulas are tested.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ad_ray.data.visit_rows import class_counts, strata
from ad_ray.evaluation.metrics import headline_auc

RESAMPLES = 2000
CONFIDENCE = 0.95
_AT_ONCE = 50


@dataclass(frozen=True)
class Bootstrap:
    """A model's scores, and each one's value in every bootstrap resample of the subjects."""

    scores: dict[str, float]
    resamples: dict[str, np.ndarray]

    @classmethod
    def of(
        cls,
        classes: list[str],
        labels: np.ndarray,
        subject: np.ndarray,
        probabilities: np.ndarray,
        seed: int,
        predicted: np.ndarray | None = None,
    ) -> "Bootstrap":
        """Score the rows as they are, and in each resample.

        Args:
            labels: Each row's class.
            subject: Each row's subject, whose rows are drawn together.
            probabilities: (rows, classes).
            predicted: The class answered for each row. By default, its likeliest.
        """
        predicted = probabilities.argmax(axis=1) if predicted is None else predicted
        scorer = WeightedScorer(classes, labels, probabilities, predicted)
        plain = scorer.scores(np.ones((len(labels), 1), np.int32))
        drawn = list(map(scorer.scores, resample_weights(labels, subject, seed)))
        return cls(
            {key: round(value.item(), 12) for key, value in plain.items()},
            {key: np.concatenate([some[key] for some in drawn]) for key in plain},
        )

    def intervals(self) -> dict[str, list[float]]:
        """Return each score's percentile interval, as [low, high]."""
        return {key: bounds(values) for key, values in self.resamples.items()}

    def gain_over(self, other: "Bootstrap", key: str) -> tuple[float, list[float]]:
        """Return the difference in one score, and its paired interval.

        Both must have been made from the same rows and seed.
        """
        gains = self.resamples[key] - other.resamples[key]
        return self.scores[key] - other.scores[key], bounds(gains)


def resample_weights(labels: np.ndarray, subject: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield blocks of (rows, resamples): how often each row's subject was drawn.

    Drawing subjects within their class keeps every score defined.
    """
    subject, stratum = np.unique(subject, return_inverse=True)[1], strata(labels, subject)
    groups = [np.flatnonzero(stratum == label) for label in np.unique(stratum)]
    # A class that is nobody's stratum can be missed, and such a resample is drawn again.
    missable = class_counts(labels, subject)[:, np.setdiff1d(labels, stratum)]
    rng = np.random.default_rng(seed)
    for _ in range(RESAMPLES // _AT_ONCE):
        times_drawn = np.zeros((len(stratum), _AT_ONCE), np.int32)
        for column in times_drawn.T:
            while not (column.any() and (column @ missable).all()):
                drawn = np.concatenate([g[rng.integers(len(g), size=len(g))] for g in groups])
                column[:] = np.bincount(drawn, minlength=len(stratum))
        yield times_drawn[subject]


def bounds(values: np.ndarray) -> list[float]:
    """Return the percentile interval of a score's resampled values, as [low, high]."""
    ends = np.quantile(values, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    # Rounded, so that a score that is always zero is not shown as -0.00.
    return (ends.round(12) + 0).tolist()


class _Ranking:
    """One class against the rest."""

    def __init__(self, is_class: np.ndarray, probability: np.ndarray) -> None:
        self.inside, outside = np.flatnonzero(is_class), np.flatnonzero(~is_class)
        self.outside = outside[np.argsort(probability[outside])]
        others, own = probability[self.outside], probability[self.inside]
        self.below, self.not_above = others.searchsorted(own), others.searchsorted(own, "right")

    def auc(self, weights: np.ndarray) -> np.ndarray:
        passed = np.zeros((len(self.outside) + 1, weights.shape[1]), weights.dtype)
        np.cumsum(weights[self.outside], axis=0, out=passed[1:])
        own, beaten = weights[self.inside], passed[self.below] + passed[self.not_above]
        return np.einsum("ij,ij->j", own, beaten, dtype=float) / 2 / own.sum(axis=0) / passed[-1]


class WeightedScorer:
    """Scores fixed predictions under many weightings of their rows at once."""

    def __init__(
        self,
        classes: list[str],
        labels: np.ndarray,
        probabilities: np.ndarray,
        predicted: np.ndarray,
    ) -> None:
        self.classes, self.present, rows = classes, np.unique(labels), np.arange(len(labels))
        cell = labels * len(classes) + predicted
        ones = np.ones(len(rows), np.int32)
        self.cells = csr_array((ones, (cell, rows)), shape=(len(classes) ** 2, len(rows)))
        self.rankings = {c: _Ranking(labels == c, probabilities[:, c]) for c in self.present}

    def scores(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Return each score for each column of `weights`, which is (rows, resamples)."""
        count, joint = len(self.classes), self.cells @ weights
        joint = (joint / joint.sum(axis=0)).reshape(count, count, -1)
        true, answered, accuracy = joint.sum(axis=1), joint.sum(axis=0), joint.trace()
        chance = (true * answered).sum(axis=0)
        spread = np.sqrt(abs((1 - (answered**2).sum(axis=0)) * (1 - (true**2).sum(axis=0))))
        right, true, answered = (
            values[self.present] for values in (joint.diagonal().T, true, answered)
        )
        auc = {index: ranking.auc(weights) for index, ranking in self.rankings.items()}
        by_class = {
            "precision": right / np.where(answered > 0, answered, 1),
            "recall": right / true,
            "f1": 2 * right / (true + answered),
            "specificity": 1 - (answered - right) / (1 - true),
            "auc": np.array(list(auc.values())),
        }
        return {
            "auc": headline_auc(self.classes, auc),
            "accuracy": accuracy,
            "balanced_accuracy": by_class["recall"].mean(axis=0),
            "kappa": (accuracy - chance) / (1 - chance),
            "mcc": (accuracy - chance) / np.where(spread > 1e-6, spread, np.inf),
            **{f"macro_{key}": values.mean(axis=0) for key, values in by_class.items()},
            **{
                f"{key}_{self.classes[index]}": value
                for key, values in by_class.items()
                for index, value in zip(self.present, values, strict=True)
            },
        }

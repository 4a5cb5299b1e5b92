"""Confidence intervals, from resamples of the people.

A resample only changes the rows' weights, so ranks are found once. That is a hundred times
quicker than calling scikit-learn for each, against which these formulas are tested.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ad_ray.evaluation.metrics import headline_auc

RESAMPLES = 2000
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Resampled:
    """A model's scores, and each one's value in every resample."""

    scores: dict[str, float]
    resamples: dict[str, np.ndarray]

    @classmethod
    def of(
        cls,
        classes: list[str],
        labels: np.ndarray,
        person: np.ndarray,
        probabilities: np.ndarray,
        seed: int,
    ) -> "Resampled":
        scorer = WeightedScorer(classes, labels, probabilities)
        scores = {
            key: round(float(value), 12)
            for key, value in scorer.scores(np.ones(len(labels))).items()
        }
        drawn = [list(scorer.scores(w).values()) for w in _resamples(labels, person, seed)]
        return cls(scores, dict(zip(scores, np.transpose(drawn), strict=True)))

    def intervals(self) -> dict[str, list[float]]:
        return {key: _bounds(values) for key, values in self.resamples.items()}

    def gain_over(self, other: "Resampled", key: str) -> tuple[float, list[float]]:
        """With a paired interval. Both must be of the same rows and seed."""
        gains = self.resamples[key] - other.resamples[key]
        return self.scores[key] - other.scores[key], _bounds(gains)


def _resamples(labels: np.ndarray, person: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Rows' weights. People are drawn within their class, which keeps every score defined."""
    _, first_row, person = np.unique(person, return_index=True, return_inverse=True)
    groups = [np.flatnonzero(labels[first_row] == label) for label in np.unique(labels)]
    rng = np.random.default_rng(seed)
    for _ in range(RESAMPLES):
        drawn = np.concatenate([g[rng.integers(len(g), size=len(g))] for g in groups])
        yield np.bincount(drawn, minlength=len(first_row))[person]


def _bounds(values: np.ndarray) -> list[float]:
    bounds = np.quantile(values, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    # Rounded, so that a score that is always zero is not shown as -0.00.
    return (bounds.round(12) + 0).tolist()


class WeightedScorer:
    def __init__(self, classes: list[str], labels: np.ndarray, probabilities: np.ndarray) -> None:
        self.classes, self.present = classes, np.unique(labels)
        self.cell = labels * len(classes) + probabilities.argmax(axis=1)
        # For each class, twice a row's rank, plus one if the row is of that class.
        self.bins = {
            index: 2 * np.unique(probabilities[:, index], return_inverse=True)[1]
            + (labels == index)
            for index in self.present
        }

    def scores(self, weights: np.ndarray) -> dict[str, float]:
        count, weights = len(self.classes), weights / weights.sum()
        joint = np.bincount(self.cell, weights, count**2).reshape(count, count)
        true, said, accuracy = joint.sum(axis=1), joint.sum(axis=0), joint.trace()
        beyond_chance = accuracy - true @ said
        spread = np.sqrt(abs((1 - said @ said) * (1 - true @ true)))
        kappa = beyond_chance / (1 - true @ said)
        right, true, said = (values[self.present] for values in (joint.diagonal(), true, said))
        auc = {index: self._auc(bins, weights) for index, bins in self.bins.items()}
        by_class = {
            "precision": right / np.where(said > 0, said, 1),
            "recall": right / true,
            "f1": 2 * right / (true + said),
            "specificity": 1 - (said - right) / (1 - true),
            "auc": np.array(list(auc.values())),
        }
        return {
            "auc": headline_auc(self.classes, auc),
            "accuracy": accuracy,
            "balanced_accuracy": by_class["recall"].mean(),
            "kappa": kappa,
            "mcc": beyond_chance / spread if spread > 1e-6 else 0,
            **{f"macro_{key}": values.mean() for key, values in by_class.items()},
            **{
                f"{key}_{self.classes[index]}": value
                for key, values in by_class.items()
                for index, value in zip(self.present, values, strict=True)
            },
        }

    @staticmethod
    def _auc(bins: np.ndarray, weights: np.ndarray) -> float:
        outside, inside = np.bincount(bins, weights, 2 * len(bins)).reshape(-1, 2).T
        return inside @ (outside.cumsum() - outside / 2) / (inside.sum() * outside.sum())

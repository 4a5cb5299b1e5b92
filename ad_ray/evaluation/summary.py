"""Held-out scores per slice and per subject, with intervals resampled over subjects."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from ad_ray.evaluation.averaging import slice_probabilities, subject_probabilities
from ad_ray.evaluation.intervals import CONFIDENCE, RESAMPLES, Bootstrap
from ad_ray.evaluation.metrics import auc_classes, score

BOTH_LEVELS = ("subject", "slice")


class Rows(NamedTuple):
    """Predictions at one level, where a row is a slice or a whole subject.

    A subject whose label or age changes has a row for each visit, so `subject` may repeat.
    """

    label: np.ndarray
    subject: np.ndarray
    probabilities: np.ndarray  # (rows, classes)


@dataclass(frozen=True)
class Predictions(ABC):
    """A model's answers for labelled slices. `label` and `subject` have a number for each slice."""

    classes: list[str]
    label: np.ndarray
    subject: np.ndarray
    # Each slice's visit, or None where each subject has one.
    visits: np.ndarray | None = field(default=None, kw_only=True)

    @property
    def visit(self) -> np.ndarray:
        """For each slice, its row at the "subject" level."""
        numbers = self.subject if self.visits is None else self.visits
        return np.unique(numbers, return_inverse=True)[1]

    @property
    def first_slices(self) -> np.ndarray:
        """For each row at the "subject" level, the number of its first slice."""
        return np.unique(self.visit, return_index=True)[1]

    def per_visit(self, slices: pd.DataFrame) -> pd.DataFrame:
        """Reduce a table with a row for each slice to the rows of the "subject" level."""
        groups = slices.groupby(self.visit)
        # Ages differ within a row only in an earlier release's run, which took the youngest.
        return groups.first().assign(**{"age": groups["age"].min()} if "age" in slices else {})

    @abstractmethod
    def at(self, level: str) -> Rows:
        """Return the predictions for each "slice", or for each "subject"."""

    @abstractmethod
    def predicted(self, level: str) -> np.ndarray:
        """Return the number of the class that is answered for each row of `at`."""

    def summarize(self, levels: tuple[str, ...], seed: int) -> dict[str, Any]:
        """Return each level's scores, bootstrap intervals and confusion matrix."""
        return {
            level: self._summarize(*self.at(level), self.predicted(level), seed) for level in levels
        }

    def summarize_baseline(self, levels: tuple[str, ...], seed: int) -> dict[str, Any]:
        """Score a model that always answers the class that is largest at the first level.

        Its probabilities are the classes' shares.
        """
        largest = int(np.bincount(self.at(levels[0]).label).argmax())
        scores: dict[str, Any] = {"class": self.classes[largest]}
        for level in levels:
            label, subject, _ = self.at(level)
            shares = np.bincount(label, minlength=len(self.classes)) / len(label)
            predicted = np.full(len(label), largest)
            scores[level] = self._summarize(
                label, subject, np.tile(shares, (len(label), 1)), predicted, seed
            )
        return scores

    def _summarize(
        self,
        label: np.ndarray,
        subject: np.ndarray,
        probabilities: np.ndarray,
        predicted: np.ndarray,
        seed: int,
    ) -> dict[str, Any]:
        bootstrap = Bootstrap.of(self.classes, label, subject, probabilities, seed, predicted)
        return {
            **score(self.classes, label, probabilities, predicted),
            "intervals": bootstrap.intervals(),
            "confusion": confusion_matrix(
                label, predicted, labels=range(len(self.classes))
            ).tolist(),
            "count": len(label),
            **({} if self.visits is None else {"people": len(np.unique(subject))}),
        }


@dataclass(frozen=True)
class LogitPredictions(Predictions):
    """Uncalibrated predictions: the members' probabilities are averaged, and the likeliest wins."""

    logits: np.ndarray  # (members, slices, classes)

    def only(self, rows: np.ndarray) -> "LogitPredictions":
        """Return the predictions for some of the slices."""
        visits = None if self.visits is None else self.visits[rows]
        return LogitPredictions(
            self.classes, self.label[rows], self.subject[rows], self.logits[:, rows], visits=visits
        )

    def member(self, index: int) -> "LogitPredictions":
        """Return one member's own predictions."""
        return replace(self, logits=self.logits[[index]])

    def at(self, level: str) -> Rows:
        if level == "slice":
            return Rows(self.label, self.subject, slice_probabilities(self.logits))
        first, probabilities = self.first_slices, subject_probabilities(self.logits, self.visit)
        return Rows(self.label[first], self.subject[first], probabilities)

    def predicted(self, level: str) -> np.ndarray:
        return self.at(level).probabilities.argmax(axis=1)


def describe_scoring(classes: list[str], seed: int) -> dict[str, Any]:
    """Return the keys of metrics.json that say what its AUC and its intervals mean."""
    controls = auc_classes(classes)
    scored = f"{classes[controls[0]]} against the rest"
    return {
        "classes": classes,
        "seed": seed,
        "auc_of": scored if len(controls) == 1 else "each class against the rest, averaged",
        "intervals": {"confidence": CONFIDENCE, "resamples": RESAMPLES, "over": "people"},
    }

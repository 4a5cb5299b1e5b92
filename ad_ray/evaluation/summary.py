"""Held-out scores per slice and per subject, with intervals resampled over subjects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix

from ad_ray.evaluation.intervals import CONFIDENCE, RESAMPLES, Resampled
from ad_ray.evaluation.metrics import auc_classes, score
from ad_ray.evaluation.pooling import slice_probabilities, subject_probabilities


@dataclass(frozen=True)
class Scored:
    """Held-out rows. `logits` is (models, rows, classes); the models are averaged."""

    classes: list[str]
    label: np.ndarray
    subject: np.ndarray
    logits: np.ndarray

    def only(self, rows: np.ndarray) -> "Scored":
        return Scored(self.classes, self.label[rows], self.subject[rows], self.logits[:, rows])

    def member(self, index: int) -> "Scored":
        return Scored(self.classes, self.label, self.subject, self.logits[[index]])

    def at(self, level: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Labels, subjects and probabilities: a row a "slice", or a row a "subject"."""
        if level == "slice":
            return self.label, self.subject, slice_probabilities(self.logits)
        subjects, first, subject = np.unique(self.subject, return_index=True, return_inverse=True)
        return self.label[first], subjects, subject_probabilities(self.logits, subject)

    def said(self, level: str) -> np.ndarray:
        """The class given for each row of `at`. Without a calibration, it is the likeliest."""
        return self.at(level)[2].argmax(axis=1)

    def summarize(self, levels: tuple[str, ...], seed: int) -> dict[str, Any]:
        return {level: self._summarize(*self.at(level), self.said(level), seed) for level in levels}

    def summarize_baseline(self, levels: tuple[str, ...], seed: int) -> dict[str, Any]:
        """Always the class that is largest at the first level, with the classes' shares."""
        largest = int(np.bincount(self.at(levels[0])[0]).argmax())
        scores: dict[str, Any] = {"class": self.classes[largest]}
        for level in levels:
            label, subject, _ = self.at(level)
            shares = np.bincount(label, minlength=len(self.classes)) / len(label)
            said = np.full(len(label), largest)
            scores[level] = self._summarize(
                label, subject, np.tile(shares, (len(label), 1)), said, seed
            )
        return scores

    def _summarize(
        self,
        label: np.ndarray,
        subject: np.ndarray,
        probabilities: np.ndarray,
        said: np.ndarray,
        seed: int,
    ) -> dict[str, Any]:
        resampled = Resampled.of(self.classes, label, subject, probabilities, seed, said)
        return {
            **score(self.classes, label, probabilities, said),
            "intervals": resampled.intervals(),
            "confusion": confusion_matrix(label, said, labels=range(len(self.classes))).tolist(),
            "count": len(label),
        }


def describe_scoring(classes: list[str], seed: int) -> dict[str, Any]:
    controls = auc_classes(classes)
    scored = f"{classes[controls[0]]} against the rest"
    return {
        "classes": classes,
        "seed": seed,
        "auc_of": scored if len(controls) == 1 else "each class against the rest, averaged",
        "intervals": {"confidence": CONFIDENCE, "resamples": RESAMPLES, "over": "people"},
    }

"""Held-out scores per slice and per person, with intervals resampled over people."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix

from ad_ray.evaluation.intervals import CONFIDENCE, RESAMPLES, Resampled
from ad_ray.evaluation.metrics import auc_classes, score
from ad_ray.evaluation.pooling import person_probabilities, slice_probabilities


@dataclass(frozen=True)
class Scored:
    """Held-out rows. `logits` is (models, rows, classes); the models are averaged."""

    classes: list[str]
    label: np.ndarray
    person: np.ndarray
    logits: np.ndarray

    def only(self, rows: np.ndarray) -> "Scored":
        return Scored(self.classes, self.label[rows], self.person[rows], self.logits[:, rows])

    def member(self, index: int) -> "Scored":
        return Scored(self.classes, self.label, self.person, self.logits[[index]])

    def at(self, level: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Labels, people and probabilities: a row a "slice", or a row a "subject"."""
        if level == "slice":
            return self.label, self.person, slice_probabilities(self.logits)
        people, first, person = np.unique(self.person, return_index=True, return_inverse=True)
        return self.label[first], people, person_probabilities(self.logits, person)

    def summarize(self, levels: tuple[str, ...], seed: int) -> dict[str, Any]:
        return {level: self._summarize(*self.at(level), seed) for level in levels}

    def summarize_baseline(self, levels: tuple[str, ...], seed: int) -> dict[str, Any]:
        """The scores of always answering with the class that is largest at the first level."""
        largest = int(np.bincount(self.at(levels[0])[0]).argmax())
        # Whole numbers keep every row's tie exact when a person's logits are averaged.
        logits = np.zeros_like(self.logits[:1])
        logits[..., largest] = 1
        scores = Scored(self.classes, self.label, self.person, logits).summarize(levels, seed)
        return {"class": self.classes[largest], **scores}

    def _summarize(
        self, label: np.ndarray, person: np.ndarray, probabilities: np.ndarray, seed: int
    ) -> dict[str, Any]:
        answers, every_class = probabilities.argmax(axis=1), range(len(self.classes))
        return {
            **score(self.classes, label, probabilities),
            "intervals": Resampled.of(self.classes, label, person, probabilities, seed).intervals(),
            "confusion": confusion_matrix(label, answers, labels=every_class).tolist(),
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

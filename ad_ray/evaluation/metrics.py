"""Scores of weighted rows.

A bootstrap resample only changes the weights, so ranks are found once. That makes a thousand
resamples a hundred times quicker than calling scikit-learn, against which these are tested.
"""

import numpy as np

from ad_ray.data.classes import is_control


def auc_classes(classes: list[str]) -> list[int]:
    """Whose one-against-rest AUCs make up `auc`: the controls', if known, or else all."""
    controls = [index for index, name in enumerate(classes) if is_control(name)]
    return controls if len(controls) == 1 else list(range(len(classes)))


class Scorer:
    def __init__(self, classes: list[str], labels: np.ndarray, probabilities: np.ndarray) -> None:
        self.classes, self.labels = classes, labels
        self.cell = labels * len(classes) + probabilities.argmax(axis=1)
        self.ranks = {
            index: np.unique(probabilities[:, index], return_inverse=True)[1]
            for index in auc_classes(classes)
        }

    def confusion(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Rows are true classes, and columns predicted ones."""
        count = len(self.classes)
        return np.bincount(self.cell, weights, count**2).reshape(count, count)

    def scores(self, weights: np.ndarray) -> dict[str, float]:
        confusion = self.confusion(weights)
        recall = confusion.diagonal() / confusion.sum(axis=1)
        return {
            "auc": float(np.mean([self._auc(index, weights) for index in self.ranks])),
            "accuracy": float(confusion.trace() / confusion.sum()),
            "balanced_accuracy": float(recall.mean()),
            **{f"recall_{name}": float(r) for name, r in zip(self.classes, recall, strict=True)},
        }

    def _auc(self, index: int, weights: np.ndarray) -> float:
        inside = np.bincount(self.ranks[index], weights * (self.labels == index))
        outside = np.bincount(self.ranks[index], weights * (self.labels != index))
        return inside @ (outside.cumsum() - outside / 2) / (inside.sum() * outside.sum())

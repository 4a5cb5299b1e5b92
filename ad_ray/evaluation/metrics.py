"""Every score, from scikit-learn. A class with no rows has no scores of its own."""

import warnings
from typing import Any

import numpy as np
from sklearn import metrics

from ad_ray.data.classes import control_class

_CALIBRATION_BINS = 5


def auc_classes(classes: list[str]) -> list[int]:
    """Return the classes whose one-against-rest AUCs make up `auc`: the controls, or else all."""
    control = control_class(classes)
    return list(range(len(classes))) if control is None else [control]


def headline_auc(classes: list[str], by_class: dict[int, Any]) -> Any:
    """Return `auc`, given the one-against-rest AUC of each class that has rows."""
    chosen = [by_class[index] for index in auc_classes(classes) if index in by_class]
    return np.mean(chosen or list(by_class.values()), axis=0)


def calibration_error(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the expected calibration error of the likeliest class, over bins of equal size."""
    confidence = probabilities.max(axis=1)
    excess = (confidence - (probabilities.argmax(axis=1) == labels))[np.argsort(confidence)]
    return float(sum(abs(b.sum()) for b in np.array_split(excess, _CALIBRATION_BINS)) / len(labels))


def score(
    classes: list[str], labels: np.ndarray, probabilities: np.ndarray, answers: np.ndarray
) -> dict[str, float]:
    """Return every score, by its name in metrics.json.

    Args:
        labels: Each row's true class, as an index into `classes`.
        probabilities: (rows, classes).
        answers: The class answered for each row, which need not be its likeliest.
    """
    present = np.unique(labels)
    truth = labels[:, None] == np.arange(len(classes))
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        labels, answers, labels=present, zero_division=0
    )
    averaged = {"precision": precision, "recall": recall, "f1": f1}
    by_class = {
        **averaged,
        "specificity": [metrics.recall_score(labels != c, answers != c) for c in present],
        "auc": [metrics.roc_auc_score(truth[:, c], probabilities[:, c]) for c in present],
        "average_precision": [
            metrics.average_precision_score(truth[:, c], probabilities[:, c]) for c in present
        ],
    }
    with warnings.catch_warnings(action="ignore"):  # About sums that float32 leaves just off 1.
        log_loss = metrics.log_loss(labels, probabilities, labels=range(len(classes)))
    scores = {
        "auc": headline_auc(classes, dict(zip(present, by_class["auc"], strict=True))),
        "accuracy": metrics.accuracy_score(labels, answers),
        "balanced_accuracy": recall.mean(),
        "kappa": metrics.cohen_kappa_score(labels, answers),
        "mcc": metrics.matthews_corrcoef(labels, answers),
        "log_loss": log_loss,
        "micro_auc": metrics.roc_auc_score(truth, probabilities, average="micro"),  # As in Keras.
        **{f"macro_{key}": np.mean(values) for key, values in by_class.items()},
        **{f"weighted_{key}": np.average(v, weights=support) for key, v in averaged.items()},
        **{
            f"{key}_{classes[index]}": value
            for key, values in by_class.items()
            for index, value in zip(present, values, strict=True)
        },
    }
    return {key: float(value) for key, value in scores.items()}

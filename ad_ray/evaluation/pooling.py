"""From slices' logits to probabilities."""

import numpy as np
from scipy.special import softmax


def subject_logits(logits: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """Each model's mean over a subject's slices. `logits` is (models, slices, classes)."""
    sums = np.zeros((len(logits), subject.max() + 1, logits.shape[2]))
    np.add.at(sums.swapaxes(0, 1), subject, logits.swapaxes(0, 1))
    return sums / np.bincount(subject)[:, None]


def subject_probabilities(logits: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """A row a subject, averaged over models. A lone slice is a subject of one."""
    return softmax(subject_logits(logits, subject), axis=2).mean(axis=0)


def slice_probabilities(logits: np.ndarray) -> np.ndarray:
    return subject_probabilities(logits, np.arange(logits.shape[1]))

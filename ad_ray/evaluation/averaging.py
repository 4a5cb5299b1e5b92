"""From slices' logits to probabilities."""

import numpy as np
from scipy.special import softmax


def subject_logits(logits: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """Average each subject's slices: (models, slices, classes) to (models, subjects, classes).

    `subject` has each slice's subject, numbered from 0 without gaps.
    """
    sums = np.zeros((len(logits), subject.max() + 1, logits.shape[2]))
    np.add.at(sums.swapaxes(0, 1), subject, logits.swapaxes(0, 1))
    return sums / np.bincount(subject)[:, None]


def subject_probabilities(logits: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """Return (subjects, classes): the softmax of `subject_logits`, averaged over the models."""
    return softmax(subject_logits(logits, subject), axis=2).mean(axis=0)


def slice_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return (slices, classes): the softmax of the logits, averaged over the models."""
    return subject_probabilities(logits, np.arange(logits.shape[1]))

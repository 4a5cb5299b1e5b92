"""From slices' logits to probabilities."""

import numpy as np
from scipy.special import softmax


def person_logits(logits: np.ndarray, person: np.ndarray) -> np.ndarray:
    """Each model's mean over a person's slices. `logits` is (models, slices, classes)."""
    sums = np.zeros((len(logits), person.max() + 1, logits.shape[2]))
    np.add.at(sums.swapaxes(0, 1), person, logits.swapaxes(0, 1))
    return sums / np.bincount(person)[:, None]


def person_probabilities(logits: np.ndarray, person: np.ndarray) -> np.ndarray:
    """A row a person, averaged over models. A lone slice is a person of one."""
    return softmax(person_logits(logits, person), axis=2).mean(axis=0)


def slice_probabilities(logits: np.ndarray) -> np.ndarray:
    return person_probabilities(logits, np.arange(logits.shape[1]))

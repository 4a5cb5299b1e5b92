"""From slices' logits to probabilities. Cross-validation and serving both call this."""

import numpy as np
from scipy.special import softmax


def person_probabilities(logits: np.ndarray, person: np.ndarray) -> np.ndarray:
    """A row a person, averaged over models. `logits` is (models, slices, classes).

    Each model takes the mean logits of a person's slices; a lone slice is a person of one.
    """
    sums = np.zeros((len(logits), person.max() + 1, logits.shape[2]))
    np.add.at(sums.swapaxes(0, 1), person, logits.swapaxes(0, 1))
    return softmax(sums / np.bincount(person)[:, None], axis=2).mean(axis=0)


def slice_probabilities(logits: np.ndarray) -> np.ndarray:
    return person_probabilities(logits, np.arange(logits.shape[1]))

"""Weights under which each subject counts once, however many slices or visits they have."""

import numpy as np


def subject_shares(subject: np.ndarray) -> np.ndarray:
    """Return a weight for each row, given its subject. Each subject's weights add up to 1."""
    _, number, rows = np.unique(subject, return_inverse=True, return_counts=True)
    return 1 / rows[number]

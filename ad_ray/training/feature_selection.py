"""TinyNet's feature selection: forward and backward steps on partial Z-tests.

A feature is a patch's mean brightness. Its Z is that of its coefficient in a linear model of
one class against the rest, given the features already chosen; the class with the largest counts.
"""

import numpy as np

_CRITICAL_Z = 1.96  # Two-sided, at 5%.
_COLLINEAR = 1e-8


def select_features(features: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Choose the features that help to predict the label.

    Args:
        features: (rows, features).
        label: (rows,), class numbers.

    Returns:
        (features,), True for each one to keep. If none passes the test, all are kept.
    """
    rows, count = features.shape
    table = np.column_stack([features, label[:, None] == np.unique(label)]).astype(np.float64)
    table -= table.mean(axis=0)
    table /= np.where(table.any(axis=0), np.linalg.norm(table, axis=0), 1)
    swept = table.T @ table
    chosen = np.zeros(count, bool)

    def partial_z() -> np.ndarray:
        """Return each feature's Z for entering the model or, if chosen, for staying in it."""
        pivot = np.abs(swept.diagonal()[:count, None])
        explained = swept[:count, count:] ** 2 / np.where(pivot > _COLLINEAR, pivot, np.inf)
        entering = ~chosen[:, None]
        residual = np.maximum(swept.diagonal()[count:] - explained * entering, _COLLINEAR)
        freedom = np.maximum(rows - 1 - chosen.sum() - entering, 0)
        return np.sqrt(explained / residual * freedom).max(axis=1)

    while (z := np.where(chosen, 0, partial_z())).max() > _CRITICAL_Z:
        _sweep(swept, int(z.argmax()))
        chosen[z.argmax()] = True
    while (z := np.where(chosen, partial_z(), np.inf)).min() < _CRITICAL_Z:
        _sweep(swept, int(z.argmin()))
        chosen[z.argmin()] = False
    return chosen if chosen.any() else ~chosen


def _sweep(matrix: np.ndarray, index: int) -> None:
    """The sweep operator puts a column into the regression; a second sweep takes it out."""
    pivot, column = matrix[index, index], matrix[:, index].copy()
    matrix -= np.outer(column, column / pivot)
    matrix[index, :] = matrix[:, index] = column / abs(pivot)
    matrix[index, index] = -1 / pivot

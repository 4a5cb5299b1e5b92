"""Remove the bias field: the smooth shading that a scanner's coils lay over the brain."""

import numpy as np
from numpy.polynomial import polynomial

_DEGREE = 2  # Too stiff to follow anatomy, so it cannot erase atrophy.
_TERMS = np.indices((_DEGREE + 1,) * 3).sum(0) <= _DEGREE
_STRIDE, _FEWEST_POINTS = 4, 100
_ROUNDS = 12
_WHITE_QUANTILES = 2 / 3, 0.995  # The brightest third of the brain, without vessels and fat.


def correct_bias(voxels: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """Return the voxels without their shading, and with white matter at 1."""
    every = (slice(None, None, _STRIDE),) * 3
    indices = tuple(_STRIDE * index for index in np.nonzero(brain[every] & (voxels[every] > 0)))
    if len(indices[0]) < _FEWEST_POINTS:
        return voxels
    axes = [np.linspace(-1, 1, side) for side in voxels.shape]
    x, y, z = map(np.take, axes, indices)
    terms = polynomial.polyvander3d(x, y, z, [_DEGREE] * 3)[:, _TERMS.ravel()]
    fitted = _fit_to_white_matter(terms, np.log(voxels[indices], dtype=float))

    field = np.zeros(_TERMS.shape, np.float32)
    field[_TERMS] = fitted
    for axis in axes:
        field = np.tensordot(field, polynomial.polyvander(axis, _DEGREE).astype(np.float32), (0, 1))
    inside = field[indices]  # A polynomial runs away outside the brain.
    np.exp(field.clip(inside.min(), inside.max(), out=field), out=field)
    return np.divide(voxels, field, out=field)


def _fit_to_white_matter(terms: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """Fit the field to the brightest points, choose them again without it, and repeat."""
    white = logs >= np.quantile(logs, 0.1)
    for _ in range(_ROUNDS):
        chosen = terms[white]
        fitted = np.linalg.lstsq(chosen.T @ chosen, chosen.T @ logs[white])[0]
        excess = logs - terms @ fitted
        low, high = np.quantile(excess, _WHITE_QUANTILES)
        white = (excess >= low) & (excess <= high)
    return fitted

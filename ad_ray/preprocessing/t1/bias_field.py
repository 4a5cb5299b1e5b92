"""The bias field: the smooth shading that a scanner's coils lay over the brain."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

_DEGREE = 2
_TERMS = np.indices((_DEGREE + 1,) * 3).sum(0) <= _DEGREE
_MAX_POINTS = 20_000
_ROUNDS = 12
_WHITE_SHARE = 1 / 3


@dataclass(frozen=True)
class BiasField:
    """White matter's brightness at each place of a grid, as a polynomial in its logarithm."""

    coefficients: np.ndarray
    limits: tuple[float, float]  # Its range in the brain, since a polynomial runs away outside.

    def corrected(self, voxels: np.ndarray) -> np.ndarray:
        """Return the voxels without their shading, and with white matter at 1."""
        field = self.coefficients.astype(np.float32)
        for side in voxels.shape:
            powers = polynomial.polyvander(np.linspace(-1, 1, side), _DEGREE).astype(np.float32)
            field = np.tensordot(field, powers, (0, 1))
        np.exp(field.clip(*self.limits, out=field), out=field)
        return np.divide(voxels, field, out=field)


def fit_bias_field(voxels: np.ndarray, brain: np.ndarray) -> BiasField:
    """Fit the field to white matter, which is the brain's brightest third once it is corrected."""
    places = np.flatnonzero(brain & (voxels > 0))
    if not places.size:
        return BiasField(np.zeros(_TERMS.shape), (0, 0))
    places = places[np.linspace(0, places.size - 1, _MAX_POINTS).astype(int)]
    indices = np.unravel_index(places, voxels.shape)
    x, y, z = (
        2 * index / (side - 1) - 1 for index, side in zip(indices, voxels.shape, strict=True)
    )
    terms = polynomial.polyvander3d(x, y, z, [_DEGREE] * 3)[:, _TERMS.ravel()]
    logs = np.log(voxels[indices], dtype=float)
    white = logs >= np.quantile(logs, 0.1)
    for _ in range(_ROUNDS):
        chosen = terms[white]
        fitted = np.linalg.lstsq(chosen.T @ chosen, chosen.T @ logs[white])[0]
        excess = logs - terms @ fitted
        low, high = np.quantile(excess, [1 - _WHITE_SHARE, 0.995])
        white = (excess >= low) & (excess <= high)
    coefficients = np.zeros(_TERMS.shape)
    coefficients[_TERMS] = fitted
    field = terms @ fitted
    return BiasField(coefficients, (field.min(), field.max()))

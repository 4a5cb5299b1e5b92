"""How far a slice's coarse layout lies from the training slices': probabilistic PCA.

A "layout" here is a slice reduced to 32×32 pixels. For layouts of folders, see data/layouts.py.
"""

from typing import NamedTuple

import numpy as np

_SIDE = 32
_COMPONENTS = 20
# The background never varies in training; without a floor, any ringing in it would look foreign.
_LEAST_SPREAD = 0.25


def without_gain(thumbnails: np.ndarray) -> np.ndarray:
    """Scale each thumbnail to a root mean square of 1."""
    images = thumbnails.astype(np.float32)
    return images / np.maximum(np.sqrt((images**2).mean(axis=(1, 2), keepdims=True)), 1e-3)


def layouts_of(thumbnails: np.ndarray) -> np.ndarray:
    """Reduce each thumbnail to a row of 32×32 pixels, with the scanner's gain taken out."""
    images = without_gain(thumbnails)
    corners = [images[:, row::2, column::2] for row in (0, 1) for column in (0, 1)]
    return np.reshape(sum(corners), (len(images), _SIDE**2)) / 4


class Layouts(NamedTuple):
    """The distribution of the training slices' layouts."""

    mean: np.ndarray
    spread: np.ndarray
    components: np.ndarray
    variances: np.ndarray  # Of each component, and then of each remaining direction.

    @classmethod
    def fit(cls, layouts: np.ndarray) -> "Layouts":
        """Fit the distribution to rows from `layouts_of`."""
        from sklearn.utils.extmath import randomized_svd  # Only now: serving never needs it.

        mean, spread = layouts.mean(axis=0), layouts.std(axis=0)
        spread = np.maximum(spread, max(1e-3, _LEAST_SPREAD * np.sqrt(np.mean(spread**2))))
        standard = (layouts - mean) / spread
        count = max(1, min(_COMPONENTS, len(layouts) // 4))
        _, singular, components = randomized_svd(standard, count, random_state=0)
        rest = (np.sum(standard**2) - np.sum(singular**2)) / (len(mean) - count)
        variances = np.append(singular**2, rest) / len(layouts)
        return cls(mean, spread, components, np.maximum(variances, 1e-3))

    def distance(self, layouts: np.ndarray) -> np.ndarray:
        """Return each layout's Mahalanobis distance from the mean, which is typically 1."""
        standard = (layouts - self.mean) / self.spread
        along = (standard @ self.components.T) ** 2
        rest = np.abs((standard**2).sum(axis=1) - along.sum(axis=1)) / self.variances[-1]
        return np.sqrt(((along / self.variances[:-1]).sum(axis=1) + rest) / len(self.mean))

    @property
    def mean_image(self) -> np.ndarray:
        return self.mean.reshape(_SIDE, _SIDE)

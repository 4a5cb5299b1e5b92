"""The adjustment for age: a line in the square of age, which is subtracted from the logits."""

import numpy as np
from numpy.typing import ArrayLike

from ad_ray.recipes.schema import Strict

_REFERENCE_AGE = 70


def ageing(age: ArrayLike) -> np.ndarray:
    """Square an age, since a healthy brain shrinks faster as it gets older.

    The result is scaled so that the year around the 70th birthday adds 1.
    """
    return np.asarray(age, float) ** 2 / (2 * _REFERENCE_AGE)


class AgeLine(Strict):
    """How one fold's logits change with `ageing` in healthy people.

    Attributes:
        slope: For each class, the change in its logit for one unit of `ageing`.
        centre: The training subjects' mean `ageing`, at which nothing is subtracted.
        youngest: With `oldest`, the range of their ages, in years. Beyond it the line is flat.
    """

    slope: list[float]
    centre: float
    youngest: int
    oldest: int

    def from_centre(self, age: ArrayLike) -> np.ndarray:
        """Return how much `ageing` to allow for, which is 0 where the age is NaN."""
        within = np.clip(np.asarray(age, float), self.youngest, self.oldest)
        return np.nan_to_num(ageing(within) - self.centre)

    def adjust(self, logits: np.ndarray, age: ArrayLike) -> np.ndarray:
        """Adjust (rows, classes) logits, for one age or for an age for each row."""
        return logits - self.from_centre(age)[..., None] * self.slope

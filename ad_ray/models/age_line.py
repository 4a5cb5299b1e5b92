"""The adjustment for age: a straight line that is subtracted from a model's logits."""

import numpy as np
from numpy.typing import ArrayLike

from ad_ray.recipes.schema import Strict


class AgeLine(Strict):
    """How one fold's logits change with age in healthy people.

    Attributes:
        slope: For each class, the change in its logit in a year.
        centre: The age at which nothing is subtracted: the training subjects' mean.
        youngest: With `oldest`, the range of their ages. Beyond it the line is flat.
    """

    slope: list[float]
    centre: float
    youngest: int
    oldest: int

    def years_from_centre(self, age: ArrayLike) -> np.ndarray:
        """Return how many years of ageing to allow for, which is 0 where the age is NaN."""
        return np.nan_to_num(np.clip(np.asarray(age), self.youngest, self.oldest) - self.centre)

    def adjust(self, logits: np.ndarray, age: ArrayLike) -> np.ndarray:
        """Adjust (rows, classes) logits, for one age or for an age for each row."""
        return logits - self.years_from_centre(age)[..., None] * self.slope

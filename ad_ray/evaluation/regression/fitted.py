"""What a regression fits besides its networks, as its bundle stores it."""

from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.optimize import nnls

from ad_ray.evaluation.calibration import COVERAGE
from ad_ray.recipes.schema import Strict
from ad_ray.training.subject_shares import subject_shares

_INSISTENCE = 1e3  # How much more the weights' sum of 1 counts than the errors do.


class Scaling(NamedTuple):
    """A fold's networks learn the target as standard deviations from their training mean."""

    mean: float
    deviation: float

    def restore(self, outputs: np.ndarray) -> np.ndarray:
        """Turn a network's outputs into the target's own units."""
        return self.mean + self.deviation * outputs.astype(np.float64)


class Line(NamedTuple):
    """The target as a straight line in age."""

    slope: float
    intercept: float

    @classmethod
    def fit(cls, ages: np.ndarray, values: np.ndarray) -> "Line | None":
        """Fit the rows whose age is not NaN, or return None unless their ages differ."""
        known = ~np.isnan(ages)
        if len(np.unique(ages[known])) < 2:
            return None
        return cls(*np.polyfit(ages[known], values[known], 1).tolist())

    def at(self, ages: np.ndarray) -> np.ndarray:
        return self.intercept + self.slope * ages


class Pool(Strict):
    """A weighted mean of some members' estimates, and its conformal interval."""

    voters: list[int] = Field(min_length=1)  # The members' numbers.
    weights: list[float]
    half_width: float = Field(ge=0)

    @model_validator(mode="after")
    def _has_a_weight_each(self) -> Self:
        if len(self.voters) != len(self.weights):
            raise ValueError("the weights are for other members")
        return self

    @classmethod
    def fit(
        cls, voters: list[int], estimates: np.ndarray, values: np.ndarray, subject: np.ndarray
    ) -> Self:
        """Fit to held-out rows. A subject counts once, however many rows they have.

        Args:
            estimates: (all members, rows).
        """
        share, errors = subject_shares(subject), estimates[voters] - values
        weights = _least_squares_weights(errors * np.sqrt(share))
        misses = np.abs(weights @ errors)
        order = np.argsort(misses)
        # The new subject counts as one more. With too few others, the largest miss has to do.
        place = np.searchsorted(np.cumsum(share[order]), COVERAGE * (share.sum() + 1) - 1e-9)
        half_width = misses[order][min(place, len(order) - 1)]
        return cls(voters=voters, weights=weights.tolist(), half_width=half_width)


def _least_squares_weights(errors: np.ndarray) -> np.ndarray:
    """The non-negative weights, with a sum of 1, under which the members' errors cancel best."""
    scaled = errors.T / (np.linalg.norm(errors) or 1)
    system = np.vstack([scaled, np.full(len(errors), _INSISTENCE)])
    weights = nnls(system, np.append(np.zeros(len(scaled)), _INSISTENCE))[0]
    return weights / weights.sum()


class Regression(Strict):
    """How a bundle's outputs become a number, and the baselines that `evaluate` needs."""

    target: str
    scalings: list[Scaling]  # One for each fold.
    slice: Pool
    person: Pool
    whole_person: int = Field(ge=1)  # The fewest different slices that count as one.
    mean: float
    age_line: Line | None

    def require_fitting(self, folds_of_members: list[int]) -> None:
        """Raise ValueError unless it is for members with these numbers of folds."""
        known = {*self.slice.voters, *self.person.voters} <= set(range(len(folds_of_members)))
        if not known or set(folds_of_members) != {len(self.scalings)}:
            raise ValueError("the regression is for other members or folds")

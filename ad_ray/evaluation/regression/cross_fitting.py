"""Answer each fold with weights, an interval and baselines that were fitted to the other folds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ad_ray.evaluation.regression.fitted import Line, Pool
from ad_ray.evaluation.regression.scores import Baselines, Estimates


@dataclass(frozen=True)
class HeldOutValues:
    """Each member's out-of-fold estimates, for slices or for visits."""

    subject: np.ndarray
    fold: np.ndarray
    value: np.ndarray
    age: np.ndarray  # NaN where it is unknown, or is the target.
    by_member: np.ndarray  # (members, rows)

    def per_visit(self, visit: np.ndarray) -> "HeldOutValues":
        """Average the slices of each visit, in the order of the visits' numbers."""
        first = np.unique(visit, return_index=True)[1]
        means = pd.DataFrame(self.by_member.T).groupby(visit).mean().to_numpy().T
        facts = self.subject, self.fold, self.value, self.age
        subject, fold, value, age = (one[first] for one in facts)
        return HeldOutValues(subject, fold, value, age, means)

    def fit_pool(self, voters: list[int], rows: np.ndarray | slice = slice(None)) -> Pool:
        """Fit these members' weights and the interval, to some rows or to all."""
        return Pool.fit(voters, self.by_member[:, rows], self.value[rows], self.subject[rows])

    def estimates(self, voters: list[int]) -> Estimates:
        """Return the pooled estimates and their intervals."""
        estimate, half_width = np.empty((2, len(self.value)))
        for own in self._folds():
            pool = self.fit_pool(voters, ~own)
            estimate[own] = pool.weights @ self.by_member[voters][:, own]
            half_width[own] = pool.half_width
        return Estimates(self.subject, self.value, estimate, half_width)

    def baselines(self) -> Baselines:
        """Return the training mean, and the estimates from age alone."""
        mean, by_age = np.full((2, len(self.value)), np.nan)
        for own in self._folds():
            mean[own] = self.value[~own].mean()
            if line := Line.fit(self.age[~own], self.value[~own]):
                by_age[own] = line.at(self.age[own])
        return Baselines(mean, by_age)

    def _folds(self) -> Iterator[np.ndarray]:
        return (self.fold == fold for fold in np.unique(self.fold))

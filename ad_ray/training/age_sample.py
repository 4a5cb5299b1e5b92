"""The training controls that a fold's adjustment for age is fitted to."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ad_ray.data.classes import control_class
from ad_ray.data.folds import Cohort
from ad_ray.models.age_line import AgeLine, ageing
from ad_ray.training.subject_shares import subject_shares

_RANGE_STEP = 5  # The range is rounded outwards, since an exact end would be one subject's age.
_FEWEST_CONTROLS = 8
_LEAST_SPREAD = 3  # The standard deviation of the controls' ages, in years.


@dataclass(frozen=True)
class AgeSample:
    """Some subjects' rows that have an age. Every array has a value for each of those rows."""

    rows: np.ndarray
    age: np.ndarray
    subject: np.ndarray
    is_control: np.ndarray

    @classmethod
    def of(cls, cohort: Cohort, ages: np.ndarray, rows: np.ndarray) -> Self:
        """Take those of `rows` whose age is known. `ages` has one, or NaN, for each image."""
        has_age = np.isfinite(ages)
        rows = rows[has_age[rows]]
        is_control = cohort.label[rows] == control_class(cohort.classes)
        return cls(rows, ages[rows], cohort.subject[rows], is_control)

    @classmethod
    def of_fold(cls, cohort: Cohort, ages: np.ndarray, fold: int) -> Self:
        """Take a fold's training subjects. Each repeat's folds follow the last one's."""
        repeat, fold = divmod(fold, cohort.folds)
        training = cohort.repeated(repeat).training_subjects(fold)
        return cls.of(cohort, ages, cohort.rows_of(training))

    def only(self, kept: np.ndarray) -> "AgeSample":
        """Return a part of the sample, chosen by a mask or by positions in it."""
        return AgeSample(self.rows[kept], self.age[kept], self.subject[kept], self.is_control[kept])

    @property
    def controls(self) -> "AgeSample":
        return self.only(self.is_control)

    @property
    def people(self) -> int:
        return len(np.unique(self.subject))

    def _mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=subject_shares(self.subject)))

    @property
    def age_range(self) -> tuple[int, int]:
        """The youngest and the oldest age, rounded outwards."""
        low, high = self.age.min() / _RANGE_STEP, self.age.max() / _RANGE_STEP
        return math.floor(low) * _RANGE_STEP, math.ceil(high) * _RANGE_STEP

    @property
    def determines_a_line(self) -> bool:
        """Whether the controls' ages vary enough for their line to hold at everyone's ages.

        At a typical subject's age, the line's standard error must be less than the controls'
        own scatter about it. Otherwise the adjustment would add more error than it removes.
        """
        if (controls := self.controls).people < _FEWEST_CONTROLS:
            return False
        middle = controls._mean(controls.age)
        spread, reach = (math.sqrt(one._mean((one.age - middle) ** 2)) for one in (controls, self))
        return spread >= _LEAST_SPREAD and reach <= spread * math.sqrt(controls.people)

    def slope_weights(self) -> np.ndarray:
        """Return the weights whose sum with any values is their least-squares slope."""
        centred = ageing(self.age) - self._mean(ageing(self.age))
        share = subject_shares(self.subject)
        return share * centred / (share @ centred**2 or 1)

    def fit_line(self, control_logits: np.ndarray) -> AgeLine:
        """Fit the line to a model's (rows, classes) logits for `controls.rows`."""
        (youngest, oldest), centre = self.age_range, self._mean(ageing(self.age))
        slope = self.controls.slope_weights() @ control_logits.astype(np.float64)
        return AgeLine(slope=slope.tolist(), centre=centre, youngest=youngest, oldest=oldest)

"""Cross-validation over subjects, with a number in place of a class."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ad_ray.data.split import Split
from ad_ray.data.target import Target
from ad_ray.evaluation.regression.cross_fitting import HeldOutValues
from ad_ray.evaluation.regression.fitted import Scaling
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.protocols.subject import SubjectProtocol


@dataclass(frozen=True, eq=False)
class RegressionProtocol(SubjectProtocol):
    """Its cohort has one class, so networks get one output. Its splits' labels are values."""

    target: Target = field(kw_only=True)

    @property
    def _values(self) -> np.ndarray:
        return self.target.values(self.data.audit.usable)

    def scaling(self, fold: int) -> Scaling:
        """Return the target's mean and standard deviation among the subjects outside a fold."""
        values = np.delete(self._values, self.cohort.held_out(fold))
        return Scaling(float(values.mean()), float(values.std()) or 1)

    def _make_split(self, recipe: Recipe, fold: int) -> Split:
        mean, deviation = self.scaling(fold)
        standardised = ((self._values - mean) / deviation).astype(np.float32)
        return replace(super()._make_split(recipe, fold), real_label=standardised)

    def held_out_values(self, outputs: Sequence[Sequence[np.ndarray]]) -> HeldOutValues:
        """Join the outputs for the test rows. Each member has (rows, 1) for each of its folds."""
        cohort, images = self.cohort, self.data.audit.usable
        joined = np.empty((len(outputs), len(images)))
        for member, folds in enumerate(outputs):
            for fold, own in enumerate(folds):
                joined[member, cohort.held_out(fold)] = self.scaling(fold).restore(own[:, 0])
        ages = np.where(self.target.is_age(images), np.nan, images["age"].to_numpy(float))
        fold_of_row = cohort.subject_fold[cohort.subject]
        return HeldOutValues(cohort.subject, fold_of_row, self._values, ages, joined)

"""All that a run needs to know of its evaluation protocol."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Scope
from ad_ray.data.folds import Cohort
from ad_ray.data.split import Split
from ad_ray.data.tables.splits import Splits
from ad_ray.recipes.schema import Recipe, Task
from ad_ray.runs.audited_data import AuditedData
from ad_ray.runs.outputs.held_out import HeldOut
from ad_ray.storage import Location

# For each recipe and each of its folds, the logits of the test rows, as (rows, classes).
FoldLogits = Mapping[Recipe, Sequence[np.ndarray]]


@dataclass(frozen=True, eq=False)
class EvaluationProtocol(ABC):
    """Decides which of the data's rows train, validate and test.

    The static methods are for the stages that come before the data and its cohort.
    """

    data: AuditedData
    cohort: Cohort
    task: Task | None
    shuffled: bool  # Whether the cohort's diagnoses were permuted, as a control.
    repeats: int = 1  # How often the cross-validation is done, each time with other folds.
    _splits: dict[tuple[Recipe, int], Split] = field(default_factory=dict, init=False, repr=False)

    # What a finished run has under this protocol, besides the files that every run has.
    extra_files: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    @abstractmethod
    def read_folds(table: Location) -> Splits:
        """Read the table that `--splits` names, or refuse the option."""

    @staticmethod
    @abstractmethod
    def require_repeatable(splits: Splits | None) -> None:
        """Refuse `--repeats` where no other folds can be drawn."""

    @staticmethod
    @abstractmethod
    def audit_scope(recipes: Sequence[Recipe], splits: Splits | None, with_copies: bool) -> Scope:
        """Return how much of the audit is needed to train these recipes.

        Args:
            with_copies: False for a run that began without the data's augmented copies.
        """

    @staticmethod
    @abstractmethod
    def settle_folds(
        cohort: Cohort, subjects: list[str], folds: int, splits: Splits | None
    ) -> Cohort:
        """Accept, replace or refuse the cohort's stratified folds.

        Args:
            subjects: The subjects' names, in the order of their numbers in `cohort`.
            folds: How many folds were asked for.
        """

    @property
    @abstractmethod
    def folds(self) -> int:
        """How many models of each recipe are trained. Each repeat's follow the last one's."""

    @property
    def bundled_folds(self) -> int:
        """How many of those the bundle holds: the first repeat's."""
        return self.folds // self.repeats

    @abstractmethod
    def copies(self, recipe: Recipe) -> pd.DataFrame:
        """Return the rows of the data's own augmented copies that the recipe may train on."""

    @abstractmethod
    def _make_split(self, recipe: Recipe, fold: int) -> Split: ...

    @abstractmethod
    def estimate_training_rows(self, recipe: Recipe, resampled_rows: float) -> float:
        """Estimate the size of a fold's training set, without making its split.

        Args:
            resampled_rows: How many rows the imbalance strategy would make of the whole cohort.
        """

    @abstractmethod
    def held_out(self, logits: FoldLogits) -> HeldOut:
        """Join the folds' logits with the rows that they are for."""

    def images(self, recipe: Recipe) -> np.ndarray:
        """Return the array that the recipe's splits index: the originals, then `copies`."""
        return self.data.tensor(recipe.preprocessing, self.copies(recipe)["digest"].tolist())

    def split(self, recipe: Recipe, fold: int) -> Split:
        """Return one fold's rows. They are kept, since resampling can take minutes."""
        if (recipe, fold) not in self._splits:
            self._splits[recipe, fold] = self._make_split(recipe, fold)
        return self._splits[recipe, fold]

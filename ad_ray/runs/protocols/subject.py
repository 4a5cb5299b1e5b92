"""Cross-validation over subjects, which measures how a model does on new ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Scope
from ad_ray.data.folds import Cohort, require_enough_subjects
from ad_ray.data.layouts import subject_key
from ad_ray.data.source import COVARIATES
from ad_ray.data.split import Split
from ad_ray.data.tables.splits import Splits, read_splits
from ad_ray.evaluation.summary import BOTH_LEVELS, LogitPredictions
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.outputs.held_out import LOGITS_FILE, HeldOut
from ad_ray.runs.protocols.base import EvaluationProtocol, FoldLogits
from ad_ray.storage import Location
from ad_ray.training.protocols import subject_split


class SubjectProtocol(EvaluationProtocol):
    """Each subject is tested once, by a model that saw none of their slices or copies."""

    extra_files = (LOGITS_FILE,)

    @staticmethod
    def read_folds(table: Location) -> Splits:
        return read_splits(table)

    @staticmethod
    def audit_scope(recipes: Sequence[Recipe], splits: Splits | None, with_copies: bool) -> Scope:
        takers = [recipe.preprocessing for recipe in recipes if _takes_copies(recipe)]
        return Scope(
            [recipe.preprocessing for recipe in recipes],
            inspects=True,
            copies_for=takers if takers and with_copies else None,
            splits=splits,
        )

    @staticmethod
    def settle_folds(
        cohort: Cohort, subjects: list[str], folds: int, splits: Splits | None
    ) -> Cohort:
        if not splits:
            require_enough_subjects(cohort.classes, cohort.subject_label, folds)
            return cohort
        given = [splits.fold_of[subject_key(name)] for name in subjects]
        used = [name for name in splits.names if name in given]
        return replace(cohort, subject_fold=np.array([*map(used.index, given)]), fold_names=used)

    @property
    def folds(self) -> int:
        return self.cohort.folds

    def copies(self, recipe: Recipe) -> pd.DataFrame:
        traced = self.data.audit.copies
        return traced if _takes_copies(recipe) else traced[:0]

    def _make_split(self, recipe: Recipe, fold: int) -> Split:
        names = self.data.audit.usable["subject"]
        number = dict(zip(names, self.cohort.subject, strict=True))
        owners = [number[name] for name in self.copies(recipe)["subject"]]
        return subject_split(recipe, self.cohort, self.images(recipe), fold, owners)

    def estimate_training_rows(self, recipe: Recipe, resampled_rows: float) -> float:
        return resampled_rows * ((1 - 1 / self.folds) * (1 - recipe.validation_share))

    def held_out(self, logits: FoldLogits) -> HeldOut:
        cohort = self.cohort
        joined = np.empty((len(logits), len(cohort.subject), len(cohort.classes)))
        for member, folds in enumerate(logits.values()):
            for fold, own in enumerate(folds):
                joined[member, cohort.held_out(fold)] = own
        fold_names = np.array(cohort.fold_names or range(cohort.folds))
        columns = ["path", "subject", "digest", "slice", *COVARIATES]
        table = self.data.audit.usable[columns].assign(
            fold=fold_names[cohort.subject_fold[cohort.subject]],
            label=np.array(cohort.classes)[cohort.label],
        )
        # A sweep's selection set is in no fold.
        rows = np.setdiff1d(np.arange(len(table)), cohort.ranking_rows)
        subject = np.unique(cohort.subject[rows], return_inverse=True)[1]
        scored = LogitPredictions(
            cohort.classes, cohort.label[rows], subject, np.ascontiguousarray(joined[:, rows])
        )
        return HeldOut(table.iloc[rows].reset_index(drop=True), scored, BOTH_LEVELS)


def _takes_copies(recipe: Recipe) -> bool:
    """A subject's mean features need the originals' alignment, which copies have lost."""
    return not recipe.needs_whole_subject

"""Cross-validation over subjects, which measures how a model does on new ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Scope
from ad_ray.data.folds import Cohort
from ad_ray.data.layouts import subject_key
from ad_ray.data.source import COVARIATES
from ad_ray.data.split import Split
from ad_ray.data.tables.splits import Splits, read_splits
from ad_ray.errors import UserError
from ad_ray.evaluation.summary import BOTH_LEVELS, LogitPredictions
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.outputs.held_out import LOGITS_FILE, HeldOut, Repeat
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
    def require_repeatable(splits: Splits | None) -> None:
        if splits:
            raise UserError("--repeats draws other folds, but --splits fixes them; leave one out.")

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
            cohort.require_enough_subjects(folds)
            return cohort
        given = [splits.fold_of[subject_key(name)] for name in subjects]
        used = [name for name in splits.names if name in given]
        return replace(cohort, subject_fold=np.array([*map(used.index, given)]), fold_names=used)

    @property
    def folds(self) -> int:
        return self.cohort.folds * self.repeats

    def copies(self, recipe: Recipe) -> pd.DataFrame:
        traced = self.data.audit.copies
        return traced if _takes_copies(recipe) else traced[:0]

    def _make_split(self, recipe: Recipe, fold: int) -> Split:
        repeat, fold = divmod(fold, self.cohort.folds)
        cohort = self.cohort.repeated(repeat)
        rows = _originals_of(self.copies(recipe), self.data.audit.usable)
        owners, visits = cohort.subject[rows].tolist(), cohort.visit[rows].tolist()
        return subject_split(recipe, cohort, self.images(recipe), fold, owners, visits)

    def estimate_training_rows(self, recipe: Recipe, resampled_rows: float) -> float:
        return resampled_rows * ((1 - 1 / self.cohort.folds) * (1 - recipe.validation_share))

    def held_out(self, logits: FoldLogits) -> HeldOut:
        cohort = self.cohort
        first, *later = (self._join(logits, repeat) for repeat in range(self.repeats))
        fold_names = np.array(cohort.fold_names or range(cohort.folds))
        columns = ["path", "subject", "digest", "slice", *COVARIATES, "visit"]
        table = self.data.audit.usable[columns].assign(
            fold=fold_names[first.fold],
            label=np.array(cohort.classes)[cohort.label],
        )
        # A sweep's selection set is in no fold.
        rows = np.setdiff1d(np.arange(len(table)), cohort.ranking_rows)
        subject = np.unique(cohort.subject[rows], return_inverse=True)[1]
        visits = cohort.visit[rows] if cohort.visits else None
        scored = LogitPredictions(
            cohort.classes,
            cohort.label[rows],
            subject,
            np.ascontiguousarray(first.logits[:, rows]),
            visits=visits,
        )
        table = table.iloc[rows].reset_index(drop=True)
        return HeldOut(table, scored, BOTH_LEVELS, repeats=tuple(later))

    def _join(self, logits: FoldLogits, repeat: int) -> Repeat:
        cohort = self.cohort.repeated(repeat)
        joined = np.empty((len(logits), len(cohort.subject), len(cohort.classes)))
        for member, folds in enumerate(logits.values()):
            for fold in range(cohort.folds):
                joined[member, cohort.held_out(fold)] = folds[repeat * cohort.folds + fold]
        return Repeat(cohort.subject_fold[cohort.subject], joined)


def _originals_of(copies: pd.DataFrame, originals: pd.DataFrame) -> list[int]:
    """For each copy, its original's row, or else a row with the same subject and label."""
    exact: dict[tuple[str, str, str], int] = {}
    alike: dict[tuple[str, str], int] = {}
    for row, (subject, label, path) in enumerate(originals[["subject", "label", "path"]].values):
        exact[subject, label, path] = alike[subject, label] = row
    return [
        exact.get((subject, label, path), alike[subject, label])
        for subject, label, path in copies[["subject", "label", "copy_of"]].values
    ]


def _takes_copies(recipe: Recipe) -> bool:
    """A subject's mean features need the originals' alignment, which copies have lost."""
    return not recipe.needs_whole_subject

"""A paper's own protocol: one split over slices, with the same subjects on both sides."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Scope
from ad_ray.data.classes import apply_task
from ad_ray.data.folds import Cohort
from ad_ray.data.split import Split
from ad_ray.data.tables.splits import Splits
from ad_ray.errors import UserError, name_some
from ad_ray.evaluation.leakage import count_overlap, leak_warning
from ad_ray.evaluation.summary import LogitPredictions
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.outputs.held_out import HeldOut, PaperFindings
from ad_ray.runs.protocols.base import EvaluationProtocol, FoldLogits
from ad_ray.storage import Location
from ad_ray.training.protocols import originals_split, paper_split

_LEVELS = ("slice",)


class PaperProtocol(EvaluationProtocol):
    """Splits as the recipe's `paper` table says. It leaks on purpose, and counts the leak."""

    @staticmethod
    def read_folds(table: Location) -> Splits:
        raise UserError("--protocol paper splits slices as its paper does; leave out --splits.")

    @staticmethod
    def require_repeatable(splits: Splits | None) -> None:
        raise UserError(
            "--protocol paper splits slices once, as its paper does; leave out --repeats."
        )

    @staticmethod
    def audit_scope(recipes: Sequence[Recipe], splits: Splits | None, with_copies: bool) -> Scope:
        return Scope([recipe.preprocessing for recipe in recipes], splits=splits)

    @staticmethod
    def settle_folds(
        cohort: Cohort, subjects: list[str], folds: int, splits: Splits | None
    ) -> Cohort:
        return cohort  # Its folds are never used.

    @property
    def folds(self) -> int:
        return 1

    def copies(self, recipe: Recipe) -> pd.DataFrame:
        # They are not traced to subjects here, and so cannot follow a shuffled diagnosis.
        untraced = self.data.source.copies
        return untraced if recipe.paper.split == "originals" and not self.shuffled else untraced[:0]

    def _make_split(self, recipe: Recipe, fold: int) -> Split:
        cohort, originals = self.cohort, self.data.audit.usable
        if recipe.paper.split != "originals":
            in_test_folder = (originals["split"] == "test").to_numpy()
            return paper_split(recipe, cohort, self.images(recipe), in_test_folder)
        every_label = [*originals["label"], *self.copies(recipe)["label"]]
        labels = apply_task(every_label, self.task)[len(originals) :]
        if strays := sorted(set(labels) - set(cohort.classes)):
            raise UserError(
                f"The augmented set has classes with no originals: {name_some(strays)}."
            )
        return originals_split(recipe, cohort, np.array([*map(cohort.classes.index, labels)], int))

    def estimate_training_rows(self, recipe: Recipe, resampled_rows: float) -> float:
        paper = recipe.paper
        if paper.split == "originals":
            copies = len(self.copies(recipe)) or paper.copies * len(self.cohort.subject)
            return copies * (1 - paper.validation_share)
        return resampled_rows * (1 - paper.test_share - paper.validation_share)

    def held_out(self, logits: FoldLogits) -> HeldOut:
        ((recipe, (own,)),) = logits.items()
        split, classes = self.split(recipe, 0), self.cohort.classes
        label, synthetic = split.label[split.test], split.is_synthetic(split.test)
        scored = LogitPredictions(
            classes, label, split.subject[split.test], own[None].astype(np.float64)
        )
        real_scores = None
        if synthetic.any() and len(set(label[~synthetic])) > 1:
            real_scores = scored.only(~synthetic).summarize(_LEVELS, self.cohort.seed)["slice"]
        overlap = count_overlap(split)
        findings = PaperFindings(leak_warning(overlap), overlap, recipe.paper.claim, real_scores)

        origins = self.data.audit.usable.iloc[split.origin[split.test]].reset_index(drop=True)
        table = pd.DataFrame(
            {
                "path": origins["path"].mask(synthetic, ""),
                "subject": origins["subject"],
                "slice": origins["slice"],
                "fold": 0,
                "label": np.array(classes)[label],
                "synthetic": np.where(synthetic, "true", "false"),
                "warning": findings.warning,
            }
        )
        return HeldOut(table, scored, _LEVELS, findings)

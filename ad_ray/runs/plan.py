"""One run folder's work: its recipes, protocol and cohort."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Audit
from ad_ray.data.classes import (
    apply_task,
    finest_task,
    ordered,
    possible_tasks,
    require_two_classes,
)
from ad_ray.data.folds import Cohort, assign_folds, require_enough_subjects
from ad_ray.data.layouts import subject_key
from ad_ray.data.manifest import fingerprint
from ad_ray.data.tables.splits import Splits, read_splits
from ad_ray.errors import UserError
from ad_ray.recipes.schema import Protocol, Recipe, Task
from ad_ray.runs.run_folder import RunFolder
from ad_ray.storage import Location
from ad_ray.training.checkpoints import FoldFiles


@dataclass(frozen=True)
class RunConfig:
    """No `recipes` means those that fit the hardware; no `task`, the finest that can be scored."""

    recipes: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    task: Task | None = None
    prefer_recipe_task: bool = False
    folds: int = 5
    seed: int = 0
    workers: int | None = None
    protocol: Protocol = Protocol.SUBJECT
    gpu: bool | None = None
    shuffled: bool = False  # The control: diagnoses dealt out again between the subjects.
    command: str | None = None  # For those whose folder is not an ordinary run's.
    splits: Splits | None = None

    def with_splits(self, table: Location | None) -> "RunConfig":
        if not table:
            return self
        if self.protocol is Protocol.PAPER:
            raise UserError("--protocol paper splits slices as its paper does; leave out --splits.")
        splits = read_splits(table)
        return replace(self, splits=splits, folds=len(splits.names))

    def settings(self, images: pd.DataFrame) -> dict[str, Any]:
        """What a rerun must repeat, as far as is known before any image is decoded."""
        return {
            "command": self.command,
            "data": fingerprint(images),
            "seed": self.seed,
            "folds": self.folds,
            "protocol": self.protocol,
            "shuffled": self.shuffled,
            "splits": self.splits and self.splits.digest,
        }

    def choose_task(self, recipe: Recipe, audit: Audit) -> tuple[Task | None, str]:
        """The task, and a sentence that says why."""
        labels = audit.usable.drop_duplicates("subject")["label"].tolist()
        if self.task:
            task, reason = self.task, "as asked"
        elif self.prefer_recipe_task and recipe.task in possible_tasks(labels):
            task, reason = recipe.task, f"which is {recipe.name}'s own"
        elif finest := finest_task(labels, self.folds):
            task, reason = finest, "the finest that there are enough people for"
        else:
            return None, f"The classes are kept as they are: {', '.join(ordered(labels))}."
        return task, f"The task is {task}, {reason}."

    def make_cohort(self, images: pd.DataFrame, task: Task | None) -> Cohort:
        labels = pd.Series(apply_task(images["label"].tolist(), task))
        require_two_classes(labels)
        classes = ordered(labels)
        subject, names = pd.factorize(images["subject"], sort=True)
        subject_label = labels.map(classes.index).groupby(subject).first().to_numpy()
        used: list[str] | None
        if self.splits and self.protocol is Protocol.SUBJECT:
            given = [self.splits.fold_of[subject_key(name)] for name in names]
            used = [name for name in self.splits.names if name in given]
            folds = np.array([used.index(name) for name in given])
        else:
            if self.protocol is Protocol.SUBJECT:
                require_enough_subjects(classes, subject_label, self.folds)
            folds, used = assign_folds(subject_label, self.folds, self.seed), None
        cohort = Cohort(classes, subject, subject_label, folds, self.seed, used)
        if self.shuffled:
            dealt = np.random.default_rng([self.seed, len(subject)]).permutation(len(folds))
            # Our folds follow the labels, to stay stratified; the user's stay with their subjects.
            folds = folds if used else folds[dealt]
            cohort = replace(cohort, subject_label=subject_label[dealt], subject_fold=folds)
        return cohort.with_usable_folds()


@dataclass(frozen=True, eq=False)
class Plan:
    folder: RunFolder
    config: RunConfig
    recipes: list[Recipe]
    task: Task | None
    cohort: Cohort
    checkpoints: Location | None = None  # Where a lone recipe's are, if not in the usual place.

    @property
    def by_subjects(self) -> bool:
        return self.config.protocol is Protocol.SUBJECT

    @property
    def folds(self) -> int:
        return self.cohort.folds if self.by_subjects else 1

    def files(self, recipe: Recipe) -> list[FoldFiles]:
        folder = self.checkpoints or self.folder.path / "checkpoints" / recipe.name
        return [FoldFiles(folder, fold) for fold in range(self.folds)]

    def unfinished(self, recipe: Recipe) -> list[FoldFiles]:
        return [files for files in self.files(recipe) if not files.result.is_file()]


def describe_recipes(recipes: list[Recipe]) -> dict[str, Any]:
    """Without their prose, which can be reworded without changing a result."""
    prose: Any = {"description": True, "citation": True, "choices": True}
    prose["paper"] = {"variants", "comparisons"}
    return {"recipes": {r.name: r.model_dump(mode="json", exclude=prose) for r in recipes}}

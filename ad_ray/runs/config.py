"""The options of a command that trains, and the task and cohort that follow from them."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pandas as pd

from ad_ray.auditing.audit import Audit
from ad_ray.data.classes import (
    apply_task,
    finest_task,
    ordered,
    possible_tasks,
    require_two_classes,
)
from ad_ray.data.criteria import Criteria
from ad_ray.data.folds import Cohort
from ad_ray.data.source import hash_table
from ad_ray.data.tables.splits import Splits
from ad_ray.recipes.schema import Protocol, Recipe, Task
from ad_ray.runs.audited_data import AuditedData
from ad_ray.runs.protocols import PROTOCOLS, EvaluationProtocol
from ad_ray.storage import Location


class TaskChoice(NamedTuple):
    task: Task | None  # None keeps the data's own classes.
    explanation: str


@dataclass(frozen=True)
class RunConfig:
    """What the user asked to train, and how."""

    recipes: list[str] = field(default_factory=list)  # Empty for those that fit the hardware.
    overrides: list[str] = field(default_factory=list)
    task: Task | None = None  # None for the finest that there are enough subjects for.
    prefer_recipe_task: bool = False
    folds: int = 5
    seed: int = 0
    workers: int | None = None
    protocol: Protocol = Protocol.SUBJECT
    gpu: bool | None = None
    shuffled: bool = False  # A control, with the diagnoses permuted between the subjects.
    command: str | None = None  # For those whose folder is not an ordinary run's.
    splits: Splits | None = None
    criteria: Criteria = field(default_factory=Criteria)
    repeats: int = 1  # How many times to cross-validate, each time with other folds.
    target: str | None = None  # A numeric column of the label table, to regress on.
    prevalence: tuple[float, ...] = ()  # For the report's predictive values; empty for defaults.
    age_adjustment: bool = True  # False forbids it; True adjusts where the data allows.

    def __post_init__(self) -> None:
        if self.repeats > 1:
            self.protocol_class.require_repeatable(self.splits)

    @property
    def protocol_class(self) -> type[EvaluationProtocol]:
        return PROTOCOLS[self.protocol]

    def with_splits(self, table: Location | None) -> "RunConfig":
        """Return a copy that takes its folds from the user's table, if one is given."""
        if not table:
            return self
        splits = self.protocol_class.read_folds(table)
        return replace(self, splits=splits, folds=len(splits.names))

    def settings(self, images: pd.DataFrame) -> dict[str, Any]:
        """Return what a rerun must repeat, as far as is known before any image is decoded."""
        return {
            "command": self.command,
            "data": hash_table(images),
            "seed": self.seed,
            "folds": self.folds,
            "protocol": self.protocol,
            "shuffled": self.shuffled,
            "splits": self.splits and self.splits.digest,
            **self.criteria.settings(),
            "target": self.target,
        }

    def choose_task(self, recipe: Recipe, audit: Audit) -> TaskChoice:
        """Decide which stages to tell apart, and say why in a sentence."""
        # Each subject counts once, at their most severe stage.
        worst = audit.usable.groupby("subject")["label"].agg(lambda own: ordered(own)[-1])
        labels = [*worst, *sorted(set(audit.usable["label"]) - set(worst))]
        if self.task:
            task, reason = self.task, "as asked"
        elif self.prefer_recipe_task and recipe.task in possible_tasks(labels):
            task, reason = recipe.task, f"which is {recipe.name}'s own"
        elif finest := finest_task(labels, self.folds):
            task, reason = finest, "the finest that there are enough people for"
        else:
            kept = ", ".join(ordered(labels))
            return TaskChoice(None, f"The classes are kept as they are: {kept}.")
        return TaskChoice(task, f"The task is {task}, {reason}.")

    def make_cohort(self, images: pd.DataFrame, task: Task | None) -> Cohort:
        """Give each subject a class and a fold. `images` has `subject` and `label` columns."""
        labels = pd.Series(apply_task(images["label"].tolist(), task))
        require_two_classes(labels)
        classes = ordered(labels)
        label = labels.map(classes.index).to_numpy()
        cohort = Cohort.of(images, classes, label, self.folds, self.seed)
        names = sorted(set(images["subject"]))
        cohort = self.protocol_class.settle_folds(cohort, names, self.folds, self.splits)
        return (cohort.with_shuffled_labels() if self.shuffled else cohort).with_usable_folds()

    def make_protocol(self, data: AuditedData, task: Task | None) -> EvaluationProtocol:
        """Apply the chosen protocol to the data."""
        cohort = self.make_cohort(data.audit.usable, task)
        return self.protocol_class(data, cohort, task, self.shuffled, self.repeats)

"""The options, recipes and folds of a regression."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Audit
from ad_ray.data.folds import Cohort, Visits, assign_folds
from ad_ray.data.target import Target
from ad_ray.errors import UserError
from ad_ray.recipes.loading import overridden_keys
from ad_ray.recipes.schema import Protocol, Recipe, Task
from ad_ray.runs.audited_data import AuditedData
from ad_ray.runs.config import RunConfig, TaskChoice
from ad_ray.runs.regression.protocol import RegressionProtocol

_FEWEST_SUBJECTS = 10  # A conformal interval of 90% needs nine.
_FEWEST_TO_TRAIN_ON = 4
# The recipe keys that need classes, and what each is in a regression.
_WITHOUT_CLASSES = {
    "imbalance": "none",
    "loss": "",
    "monitor": "loss",
    "outputs": "softmax",
    "select_features": False,
}


def require_regression_options(config: RunConfig) -> None:
    """Refuse the options that a regression cannot follow."""
    refused = {
        "--task": config.task,
        "--protocol paper": config.protocol == Protocol.PAPER,
        "--repeats": config.repeats > 1,
        "--prevalence": config.prevalence,
    }
    for option, is_given in refused.items():
        if is_given:
            raise UserError(f"{option} is only for classifiers; leave it out, or else --target.")


def for_regression(recipe: Recipe, overrides: list[str]) -> tuple[Recipe, list[str]]:
    """Return the recipe without the settings that need classes, and a note if it had any."""
    dropped = {k: v for k, v in _WITHOUT_CLASSES.items() if getattr(recipe, k, v) != v}
    if asked := sorted(dropped.keys() & overridden_keys(overrides)):
        raise UserError(
            f"--set {asked[0]} is only for classifiers; leave it out, or else --target."
        )
    settings = ", ".join(f"{key} = {getattr(recipe, key)}" for key in dropped)
    note = f"{recipe.name} trains without its settings that need classes: {settings}."
    return recipe.model_copy(update=dropped), [note] * bool(dropped)


def balanced_folds(values: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Give each subject a fold. Of every `folds` neighbours by value, each fold gets one."""
    order = np.lexsort((np.random.default_rng([seed, folds]).random(len(values)), values))
    return assign_folds(np.argsort(order) // folds, folds, seed)


@dataclass(frozen=True)
class RegressionConfig(RunConfig):
    """A run's options, with the values of its target."""

    column: Target = field(kw_only=True)

    @classmethod
    def of(cls, config: RunConfig, column: Target) -> "RegressionConfig":
        """Nobody is known to be a control, so there is nothing to fit an adjustment for age to."""
        return cls(**vars(replace(config, age_adjustment=False)), column=column)

    def settings(self, images: pd.DataFrame) -> dict[str, Any]:
        return super().settings(images.assign(label=self.column.values(images).astype(str)))

    def choose_task(self, recipe: Recipe, audit: Audit) -> TaskChoice:
        return TaskChoice(None, f"The task is a regression on {self.target}.")

    def require_enough_subjects(self, count: int) -> None:
        """Refuse too few subjects for the folds, or for an interval."""
        if count < (fewest := max(_FEWEST_SUBJECTS, self.folds)):
            raise UserError(
                f"Only {count} people have a value of {self.target}. A regression with "
                f"{self.folds} folds needs {fewest} or more."
            )

    def make_cohort(self, images: pd.DataFrame, task: Task | None) -> Cohort:
        subject, names = pd.factorize(images["subject"], sort=True)
        self.require_enough_subjects(len(names))
        self.column.require_varied(images)
        means = pd.Series(self.column.values(images)).groupby(subject).mean().to_numpy()
        folds, visits = balanced_folds(means, self.folds, self.seed), None
        if (visit := self.column.visits(images)) is not None:
            visits = Visits(visit, np.zeros(visit.max() + 1, int))
        label = np.zeros(len(names), int)
        cohort = Cohort([self.column.label], subject, label, folds, self.seed, visits=visits)
        if self.splits:
            cohort = self.protocol_class.settle_folds(cohort, list(names), self.folds, self.splits)
        for fold, name in enumerate(cohort.fold_names or ()):
            if len(cohort.training_subjects(fold)) < _FEWEST_TO_TRAIN_ON:
                raise UserError(
                    f"Holding out fold {name} of --splits leaves too few people to train on: "
                    f"that takes {_FEWEST_TO_TRAIN_ON}."
                )
        return cohort

    def make_protocol(self, data: AuditedData, task: Task | None) -> RegressionProtocol:
        cohort = self.make_cohort(data.audit.usable, None)
        return RegressionProtocol(data, cohort, None, shuffled=False, target=self.column)

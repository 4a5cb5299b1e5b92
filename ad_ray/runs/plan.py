"""One run folder's work: its recipes, their protocol, and the folds that are left to train."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

from ad_ray.data.folds import Cohort
from ad_ray.data.source import hash_table
from ad_ray.models.pretrained import Pretrained
from ad_ray.preprocessing.chain_settings import ChainSettings
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.age_adjustment import AgeAdjustment, choose_age_adjustment
from ad_ray.runs.audited_data import AuditedData
from ad_ray.runs.config import RunConfig
from ad_ray.runs.protocols import EvaluationProtocol
from ad_ray.runs.run_folder import AGE_SETTING, RunFolder
from ad_ray.storage import Location
from ad_ray.training.age_sample import AgeSample
from ad_ray.training.checkpoints import FoldFiles


@dataclass(frozen=True, eq=False)
class Plan:
    """What to train, on what, and where the results go."""

    folder: RunFolder
    config: RunConfig
    recipes: list[Recipe]
    protocol: EvaluationProtocol
    settings: dict[str, Any]  # All that a rerun must repeat, as run.json records it.
    age_adjustment: AgeAdjustment
    checkpoints: Location | None = None  # Where a lone recipe's are, if not in the usual place.

    @property
    def data(self) -> AuditedData:
        return self.protocol.data

    @property
    def cohort(self) -> Cohort:
        return self.protocol.cohort

    @property
    def small_classes(self) -> dict[str, int]:
        """The classes that cannot have a subject in every fold, and their numbers of subjects."""
        sizes = self.cohort.count_subjects().tolist()
        counts = zip(self.cohort.classes, sizes, strict=True)
        return {name: count for name, count in counts if count < self.config.folds}

    @property
    def age_samples(self) -> dict[int, AgeSample]:
        """By fold, what its adjustment for age is fitted to. Empty if the run is not adjusted."""
        return self.age_adjustment.samples(self.protocol)

    def files(self, recipe: Recipe) -> list[FoldFiles]:
        """Return where each of a recipe's folds is stored."""
        folder = self.checkpoints or self.folder.path / "checkpoints" / recipe.name
        return [FoldFiles(folder, fold) for fold in range(self.protocol.folds)]

    def unfinished(self, recipe: Recipe) -> list[FoldFiles]:
        """Return those of `files` that have no result yet."""
        return [files for files in self.files(recipe) if not files.result.is_file()]


def make_plan(
    folder: RunFolder,
    config: RunConfig,
    recipes: list[Recipe],
    data: AuditedData,
    weights: Pretrained,
    selection_set: bool = False,
) -> Plan:
    """Choose the task and the folds. A folder that was begun with other settings is refused.

    Args:
        selection_set: Whether to take some subjects out of the folds, to rank a sweep's trials on.
    """
    protocol = config.make_protocol(data, config.choose_task(recipes[0], data.audit).task)
    if folder.settings and folder.is_from_earlier_release:  # It knew subjects, but no visits.
        protocol = replace(protocol, cohort=replace(protocol.cohort, visits=None))
    if selection_set:
        protocol = replace(protocol, cohort=protocol.cohort.with_selection_set())
    copies = max(map(protocol.copies, recipes), key=len)
    weights_digest = hashlib.sha256("".join(map(weights.digest, recipes)).encode())
    adjustment = choose_age_adjustment(config, protocol, folder.settings)
    settings = {
        **config.settings(data.listed.images),
        **describe_chain(data.chain),
        **describe_recipes(recipes),
        "task": protocol.task,
        "people": hash_table(data.audit.images)[:12],
        "augmented_set": hash_table(copies)[:12] if len(copies) else None,
        "pretrained_weights": weights_digest.hexdigest()[:12],
        AGE_SETTING: adjustment.digest,
    }
    folder.require_same(settings)
    return Plan(folder, config, recipes, protocol, settings, adjustment)


def record_plan(plan: Plan, command: str = "") -> None:
    """Tie the folder to the plan's settings, and write the audit's files there.

    Every split is made first, so that a plan which cannot be trained leaves the folder free.
    """
    for recipe in plan.recipes:
        for files in plan.unfinished(recipe):
            plan.protocol.split(recipe, files.fold)
    plan.folder.claim(plan.settings)
    plan.data.audit.write(plan.folder.path, command)


def describe_chain(chain: ChainSettings | None) -> dict[str, Any]:
    """Return the chain as run.json records it. None stands for the slicing rule."""
    return {"chain": chain and chain.version}


def describe_recipes(recipes: list[Recipe]) -> dict[str, Any]:
    """Return the recipes as run.json records them: without prose, which changes no result."""
    prose: Any = {"description": True, "citation": True, "choices": True}
    prose["paper"] = {"variants", "comparisons"}
    return {"recipes": {r.name: r.model_dump(mode="json", exclude=prose) for r in recipes}}

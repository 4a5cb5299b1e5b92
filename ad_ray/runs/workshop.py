"""What the plans of one command share: the audited data, pretrained weights and the cluster."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Audit
from ad_ray.auditing.pixels import decode_into_cache
from ad_ray.data.classes import apply_task
from ad_ray.data.manifest import COVARIATES, Source, fingerprint
from ad_ray.data.split import Split
from ad_ray.distributed.capacity import Cluster, WorkerResources
from ad_ray.errors import LostWorkerError, UserError, name_some
from ad_ray.models.pretrained import Pretrained
from ad_ray.preprocessing.cache import Cache, make_shards
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.schema import Preprocessing, Recipe
from ad_ray.runs.plan import Plan, RunConfig, describe_recipes
from ad_ray.runs.run_folder import RunFolder
from ad_ray.storage import Location
from ad_ray.training.cross_validation import Job
from ad_ray.training.protocols import originals_split, paper_split, subject_split

_RESTARTS_A_FOLD = 3


class Workshop:
    def __init__(
        self,
        source: Source,
        cache: Cache,
        audit: Audit,
        weights: Pretrained,
        reporter: Reporter,
        command: str,
    ) -> None:
        self.source, self.cache, self.audit = source, cache, audit
        self.weights, self.reporter, self.command = weights, reporter, command
        self._tensors: dict[tuple[Preprocessing, int], np.ndarray] = {}
        self._splits: dict[tuple[Location, str, int], Split] = {}

    def forget_inputs(self) -> None:
        self._tensors, self._splits = {}, {}

    def plan(self, folder: RunFolder, config: RunConfig, recipes: list[Recipe]) -> Plan:
        """Refuses a folder that was begun with other settings."""
        task = config.choose_task(recipes[0], self.audit)[0]
        plan = Plan(folder, config, recipes, task, config.make_cohort(self.audit.usable, task))
        folder.require_same(self.settings(plan))
        return plan

    def settings(self, plan: Plan) -> dict[str, Any]:
        copies = max((self.copies_for(plan, recipe) for recipe in plan.recipes), key=len)
        weights = hashlib.sha256("".join(map(self.weights.digest, plan.recipes)).encode())
        return {
            **plan.config.settings(self.source.images),
            **describe_recipes(plan.recipes),
            "task": plan.task,
            "people": fingerprint(self.audit.images)[:12],
            "augmented_set": fingerprint(copies)[:12] if len(copies) else None,
            "pretrained_weights": weights.hexdigest()[:12],
        }

    def claim(self, plan: Plan) -> None:
        """Ties the folder to the plan's settings, once every split is known to be possible."""
        for recipe in plan.recipes:
            for files in plan.unfinished(recipe):
                self.split(plan, recipe, files.fold)
        plan.folder.claim(self.settings(plan))
        self.audit.write(plan.folder.path)

    def copies_for(self, plan: Plan, recipe: Recipe) -> pd.DataFrame:
        """The augmented copies that follow the originals in this recipe's tensor."""
        if plan.by_subjects:  # A subject's mean features need the originals' alignment.
            wanted = not recipe.needs_whole_subject
            return self.audit.copies if wanted else self.audit.copies[:0]
        # Here they have no subjects, and so cannot follow a shuffled diagnosis.
        wanted = recipe.paper.split == "originals" and not plan.config.shuffled
        return self.source.copies if wanted else self.source.copies[:0]

    def tensor(self, settings: Preprocessing, copies: Sequence[str] = ()) -> np.ndarray:
        """The usable images, and then the copies with these digests."""
        if (key := (settings, len(copies))) not in self._tensors:
            shards = make_shards(self.source)
            if copies:
                decode_into_cache(self.source.of_copies(), self.cache, [settings], self.reporter)
                shards += make_shards(self.source.of_copies())
            digests = [*self.audit.usable["digest"], *copies]
            self._tensors[key] = self.cache.tensor(shards, settings, digests)
        return self._tensors[key]

    def split(self, plan: Plan, recipe: Recipe, fold: int) -> Split:
        key = plan.folder.path, recipe.name, fold
        if key not in self._splits:
            self._splits[key] = self._make_split(plan, recipe, fold)
        return self._splits[key]

    def _make_split(self, plan: Plan, recipe: Recipe, fold: int) -> Split:
        cohort, copies = plan.cohort, self.copies_for(plan, recipe)
        if plan.by_subjects:
            number = dict(zip(self.audit.usable["subject"], cohort.subject, strict=True))
            images = self.tensor(recipe.preprocessing, copies["digest"].tolist())
            return subject_split(
                recipe, cohort, images, fold, [number[s] for s in copies["subject"]]
            )
        images = self.tensor(recipe.preprocessing)
        if recipe.paper.split != "originals":
            in_test_folder = (self.audit.usable["split"] == "test").to_numpy()
            return paper_split(recipe, cohort, images, in_test_folder)
        every_label = [*self.audit.usable["label"], *copies["label"]]
        labels = apply_task(every_label, plan.task)[len(images) :]
        if strays := sorted(set(labels) - set(cohort.classes)):
            raise UserError(
                f"The augmented set has classes with no originals: {name_some(strays)}."
            )
        return originals_split(recipe, cohort, np.array([*map(cohort.classes.index, labels)], int))

    def train(self, plans: Sequence[Plan], cluster: Cluster, resources: WorkerResources) -> None:
        """After a lost worker or node, new workers go on from the checkpoints."""
        from ad_ray.distributed.reservation import replace_lost

        work = [(plan, recipe) for plan in plans for recipe in plan.recipes]

        def count_left() -> int:
            return sum(len(plan.unfinished(recipe)) for plan, recipe in work)

        total, left, failures = sum(plan.folds for plan, _ in work), count_left(), 0
        if left < total:
            self.reporter.say(f"Resuming: {total - left} of {total} folds are already trained.")
        while left:
            try:
                return self._fit(
                    [(p, r) for p, r in work if p.unfinished(r)], len(plans), cluster, resources
                )
            except LostWorkerError:
                before, left = left, count_left()
                if (failures := 1 if left < before else failures + 1) > _RESTARTS_A_FOLD:
                    raise
                self.reporter.say("A worker failed; starting again from the checkpoints.")
                replace_lost(cluster.embedded, resources, self.reporter.say)

    def _fit(
        self,
        work: list[tuple[Plan, Recipe]],
        plans: int,
        cluster: Cluster,
        resources: WorkerResources,
    ) -> None:
        from ad_ray.distributed.train import train

        with ExitStack() as current_bar:
            bars = {}

            def show(position: int, fold: int, stage: str, share: float) -> None:
                plan, recipe = work[position]
                name = recipe.name if plans == 1 else plan.folder.path.name
                if stage == "training":
                    title = f"{name}, {plan.folds} folds" if plan.by_subjects else name
                    share = (fold + share) / plan.folds
                elif (position, "training") in bars:
                    return
                else:
                    title = f"{name}, preparing inputs"
                if (position, stage) not in bars:
                    current_bar.close()
                    bars[position, stage] = current_bar.enter_context(self.reporter.progress(title))
                bars[position, stage](share)

            jobs = [self._job(plan, recipe) for plan, recipe in work]
            train(jobs, work[0][0].folder.record, cluster.embedded, resources, show)

    def _job(self, plan: Plan, recipe: Recipe) -> Job:
        return Job(
            recipe,
            len(plan.cohort.classes),
            plan.cohort.seed,
            self.tensor(recipe.preprocessing, self.copies_for(plan, recipe)["digest"].tolist()),
            {files.fold: self.split(plan, recipe, files.fold) for files in plan.unfinished(recipe)},
            plan.files(recipe)[0].folder,
            self.weights.of(recipe),
            self.audit.usable[COVARIATES],
        )

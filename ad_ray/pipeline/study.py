"""The main job: audit, folds, cross-validation, then the results. `run` and `train` share it."""

import hashlib
from contextlib import ExitStack
from dataclasses import dataclass, field

import pandas as pd

from ad_ray.data.cache import Cache, make_shards
from ad_ray.data.classes import (
    apply_task,
    finest_task,
    ordered,
    possible_tasks,
    require_two_classes,
)
from ad_ray.data.folds import Cohort, assign_folds, require_enough_people
from ad_ray.data.manifest import Source
from ad_ray.distributed.runtime import Cluster, ray_session
from ad_ray.models.registry import check_recipe
from ad_ray.pipeline.audit import Audit, Places, audit_source
from ad_ray.pipeline.reporter import Reporter
from ad_ray.pipeline.results import small_class_notes, write_results
from ad_ray.pipeline.run_folder import RunFolder, open_run_folder
from ad_ray.recipes.loading import load_recipes
from ad_ray.recipes.schema import Recipe, Task
from ad_ray.training.cross_validation import Plan

CPU_RECIPES = ("tissue-linear", "small-cnn")
GPU_RECIPES = (*CPU_RECIPES, "light-cnn")


@dataclass(frozen=True)
class Study:
    """No `recipes` means those that fit the hardware; no `task`, the finest that can be scored."""

    recipes: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    task: Task | None = None
    prefer_recipe_task: bool = False
    folds: int = 5
    seed: int = 0
    workers: int | None = None


def run_study(places: Places, study: Study, reporter: Reporter) -> None:
    # Whatever can be refused without Ray is refused first.
    _load_checked(study, study.recipes or list(GPU_RECIPES))
    source = places.read_source()
    require_two_classes(source.images["label"])
    apply_task(source.images["label"].tolist(), study.task)
    with open_run_folder(places.out) as folder:
        run_study_in(folder, source, places, study, reporter)


def run_study_in(
    folder: RunFolder, source: Source, places: Places, study: Study, reporter: Reporter
) -> None:
    settings = {"data": _fingerprint(source.images), "seed": study.seed, "folds": study.folds}
    folder.require_same(settings)
    cache = places.open_cache()
    with ray_session(places.address, folder.path / "logs") as cluster:
        from ad_ray.distributed.train import choose_workers

        workers = choose_workers(cluster, study.workers)
        recipes = _load_checked(study, study.recipes or _default_recipes(cluster, folder))
        names = ", ".join(recipe.name for recipe in recipes)
        reporter.say(f"Training {names} on {workers} worker{'s' * (workers > 1)}: {cluster}.")
        described = {"recipes": {recipe.name: recipe.model_dump(mode="json") for recipe in recipes}}
        folder.require_same(described)

        audit = audit_source(source, cache, [recipe.preprocessing for recipe in recipes], reporter)
        task = _choose_task(study, recipes[0], audit, reporter)
        plan = Plan(recipes, _make_cohort(audit.usable, task, study), folder.path / "checkpoints")
        for note in small_class_notes(plan.cohort):
            reporter.say(note)
        people = _fingerprint(audit.images)[:12]
        folder.claim({**settings, **described, "task": task, "people": people})
        audit.write(folder)
        _train(plan, source, audit, cache, cluster, workers, reporter)
    write_results(folder, plan, audit, reporter)


def _load_checked(study: Study, names: list[str]) -> list[Recipe]:
    recipes = load_recipes(names, study.overrides)
    for recipe in recipes:
        check_recipe(recipe)
    return recipes


def _default_recipes(cluster: Cluster, folder: RunFolder) -> list[str]:
    """A resumed run keeps the defaults that it began with, whatever the hardware is now."""
    began_with = tuple((folder.settings or {}).get("recipes", ()))
    if began_with in (CPU_RECIPES, GPU_RECIPES):
        return list(began_with)
    return list(GPU_RECIPES if cluster.gpus else CPU_RECIPES)


def _fingerprint(images: pd.DataFrame) -> str:
    return hashlib.sha256(images.to_csv(index=False, lineterminator="\n").encode()).hexdigest()


def _choose_task(study: Study, recipe: Recipe, audit: Audit, reporter: Reporter) -> Task | None:
    labels = audit.usable.drop_duplicates("subject")["label"].tolist()
    if study.task:
        task, reason = study.task, "as asked"
    elif study.prefer_recipe_task and recipe.task in possible_tasks(labels):
        task, reason = recipe.task, f"which is {recipe.name}'s own"
    elif finest := finest_task(labels, study.folds):
        task, reason = finest, "the finest that there are enough people for"
    else:
        reporter.say(f"The classes are kept as they are: {', '.join(ordered(labels))}.")
        return None
    reporter.say(f"The task is {task}, {reason}.")
    return task


def _make_cohort(images: pd.DataFrame, task: Task | None, study: Study) -> Cohort:
    labels = pd.Series(apply_task(images["label"].tolist(), task))
    require_two_classes(labels)
    classes = ordered(labels)
    person = pd.factorize(images["subject"], sort=True)[0]
    person_label = labels.map(classes.index).groupby(person).first().to_numpy()
    require_enough_people(classes, person_label, study.folds)
    folds = assign_folds(person_label, study.folds, study.seed)
    return Cohort(classes, person, person_label, folds, study.seed)


def _train(
    plan: Plan,
    source: Source,
    audit: Audit,
    cache: Cache,
    cluster: Cluster,
    workers: int,
    reporter: Reporter,
) -> None:
    from ad_ray.distributed.train import share_tensor, train

    unfinished = {r: folds for r in plan.recipes if (folds := [f.fold for f in plan.unfinished(r)])}
    total = len(plan.recipes) * plan.cohort.folds
    if finished := total - sum(map(len, unfinished.values())):
        reporter.say(f"Resuming: {finished} of {total} folds are already trained.")
    if not unfinished:
        return
    shards, digests = make_shards(source), audit.usable["digest"]
    tensors = {
        recipe.name: share_tensor(cache.tensor(shards, recipe.preprocessing, digests))
        for recipe in unfinished
    }
    with ExitStack() as current_bar:
        bars = {}

        def show(name: str, fold: int, share: float) -> None:
            if name not in bars:
                current_bar.close()
                title = f"{name}, {plan.cohort.folds} folds"
                bars[name] = current_bar.enter_context(reporter.progress(title))
            bars[name]((fold + share) / plan.cohort.folds)

        train(plan, tensors, cluster, workers, show)

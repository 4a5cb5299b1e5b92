"""The main job: audit, folds, training, then the results. `run` and `train` share it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ad_ray.auditing.audit import Scope
from ad_ray.distributed.capacity import WorkerResources
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.loading import load_recipes
from ad_ray.recipes.schema import Protocol, Recipe
from ad_ray.runs.outputs.portrait import portray
from ad_ray.runs.outputs.publish import small_class_notes
from ad_ray.runs.outputs.results import small_classes, write_results
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.plan import RunConfig, describe_recipes
from ad_ray.runs.run_folder import RunFolder, open_run_folder
from ad_ray.runs.start import Start

CPU_RECIPES = ("tissue-linear", "small-cnn")
GPU_RECIPES = (*CPU_RECIPES, "light-cnn")


def run_study(paths: RunPaths, config: RunConfig, reporter: Reporter) -> None:
    recipes = load_recipes(config.recipes or GPU_RECIPES, config.overrides)
    start = Start.checked(paths, config, recipes, reporter)
    with open_run_folder(paths.out) as folder:
        run_study_in(folder, start, config)


def run_study_in(folder: RunFolder, start: Start, config: RunConfig) -> None:
    folder.require_same(config.settings(start.source.images))
    reporter = start.reporter
    named = load_recipes(config.recipes, config.overrides) if config.recipes else []
    with start.on_ray(folder, config.workers, config.gpu) as (cluster, resources):
        recipes = named or load_recipes(_default_recipes(resources, folder), config.overrides)
        recipes = folder.as_recorded(recipes, config.overrides)
        reporter.say(f"Training {', '.join(r.name for r in recipes)} on {resources}: {cluster}.")
        folder.require_same(describe_recipes(recipes))

        workshop = start.open_workshop(_scope(config, recipes, folder))
        reporter.say(config.choose_task(recipes[0], workshop.audit)[1])
        plan = workshop.plan(folder, config, recipes)
        workshop.claim(plan)
        for note in small_class_notes(small_classes(plan)):
            reporter.say(note)
        with ThreadPoolExecutor(1) as meanwhile:
            portrait = meanwhile.submit(portray, plan, workshop)
            workshop.train([plan], cluster, resources)
    reporter.say(write_results(plan, workshop, portrait.result()))
    reporter.say(f"Report: {folder.path / 'report.html'}\nModel:  {folder.path / 'model'}")


def _scope(config: RunConfig, recipes: Sequence[Recipe], folder: RunFolder) -> Scope:
    by_subjects = config.protocol is Protocol.SUBJECT
    learners = [recipe.preprocessing for recipe in recipes if not recipe.needs_whole_subject]
    # A run that began without the copies goes on without them.
    began_without = folder.settings and not folder.settings["augmented_set"]
    copies_for = learners if by_subjects and learners and not began_without else None
    return Scope(
        [recipe.preprocessing for recipe in recipes], by_subjects, copies_for, config.splits
    )


def _default_recipes(resources: WorkerResources, folder: RunFolder) -> list[str]:
    """A resumed run keeps the defaults that it began with, whatever the hardware is now."""
    began_with = tuple((folder.settings or {}).get("recipes", ()))
    if began_with in (CPU_RECIPES, GPU_RECIPES):
        return list(began_with)
    return list(GPU_RECIPES if resources.gpus else CPU_RECIPES)

"""The main job: audit, folds, training, then the results. `run` and `train` share it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ad_ray.distributed.capacity import Crew
from ad_ray.pipeline.intake.audit import Scope
from ad_ray.pipeline.outputs.portrait import portray
from ad_ray.pipeline.outputs.publish import small_class_notes
from ad_ray.pipeline.outputs.results import small_classes, write_results
from ad_ray.pipeline.places import Places
from ad_ray.pipeline.plan import Study, describe_recipes
from ad_ray.pipeline.reporter import Reporter
from ad_ray.pipeline.run_folder import RunFolder, open_run_folder
from ad_ray.pipeline.start import Start
from ad_ray.recipes.loading import load_recipes
from ad_ray.recipes.schema import GradientRecipe, Protocol, Recipe

CPU_RECIPES = ("tissue-linear", "small-cnn")
GPU_RECIPES = (*CPU_RECIPES, "light-cnn")


def run_study(places: Places, study: Study, reporter: Reporter) -> None:
    recipes = load_recipes(study.recipes or GPU_RECIPES, study.overrides)
    start = Start.checked(places, study, recipes, reporter)
    with open_run_folder(places.out) as folder:
        run_study_in(folder, start, study)


def run_study_in(folder: RunFolder, start: Start, study: Study) -> None:
    folder.require_same(study.settings(start.source.images))
    reporter = start.reporter
    named = load_recipes(study.recipes, study.overrides) if study.recipes else []
    with start.on_ray(folder, study.workers, study.gpu) as (cluster, crew):
        recipes = named or load_recipes(_default_recipes(crew, folder), study.overrides)
        recipes = folder.as_recorded(recipes, study.overrides)
        reporter.say(f"Training {', '.join(r.name for r in recipes)} on {crew}: {cluster}.")
        folder.require_same(describe_recipes(recipes))

        workshop = start.open_workshop(_scope(study, recipes, folder))
        reporter.say(study.choose_task(recipes[0], workshop.audit)[1])
        plan = workshop.plan(folder, study, recipes)
        workshop.claim(plan)
        for note in small_class_notes(small_classes(plan)):
            reporter.say(note)
        with ThreadPoolExecutor(1) as meanwhile:
            portrait = meanwhile.submit(portray, plan, workshop)
            workshop.train([plan], cluster, crew)
    reporter.say(write_results(plan, workshop, portrait.result()))
    reporter.say(f"Report: {folder.path / 'report.html'}\nModel:  {folder.path / 'model'}")


def _scope(study: Study, recipes: Sequence[Recipe], folder: RunFolder) -> Scope:
    by_people = study.protocol is Protocol.SUBJECT
    learners = [recipe.preprocessing for recipe in recipes if isinstance(recipe, GradientRecipe)]
    # A run that began without the copies goes on without them.
    began_without = folder.settings and not folder.settings["augmented_set"]
    copies_for = learners if by_people and learners and not began_without else None
    return Scope([recipe.preprocessing for recipe in recipes], by_people, copies_for, study.splits)


def _default_recipes(crew: Crew, folder: RunFolder) -> list[str]:
    """A resumed run keeps the defaults that it began with, whatever the hardware is now."""
    began_with = tuple((folder.settings or {}).get("recipes", ()))
    if began_with in (CPU_RECIPES, GPU_RECIPES):
        return list(began_with)
    return list(GPU_RECIPES if crew.gpus else CPU_RECIPES)

"""The main job: audit, folds, training, then the results. `run` and `train` share it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ad_ray.data.classes import apply_task, require_two_classes
from ad_ray.data.manifest import Source
from ad_ray.distributed.capacity import Cluster, Crew
from ad_ray.distributed.runtime import ray_session
from ad_ray.models.pretrained import Pretrained
from ad_ray.pipeline.audit import Scope, audit_source
from ad_ray.pipeline.places import Places
from ad_ray.pipeline.plan import Study, describe_recipes
from ad_ray.pipeline.portrait import portray
from ad_ray.pipeline.publish import small_class_notes
from ad_ray.pipeline.reporter import Reporter
from ad_ray.pipeline.results import small_classes, write_results
from ad_ray.pipeline.run_folder import RunFolder, open_run_folder
from ad_ray.pipeline.workshop import Workshop
from ad_ray.recipes.loading import load_recipes
from ad_ray.recipes.schema import GradientRecipe, Protocol, Recipe
from ad_ray.training.recipe_check import check_recipe

CPU_RECIPES = ("tissue-linear", "small-cnn")
GPU_RECIPES = (*CPU_RECIPES, "light-cnn")


def run_study(places: Places, study: Study, reporter: Reporter) -> None:
    recipes = load_recipes(study.recipes or GPU_RECIPES, study.overrides)
    source, weights = check_before_ray(places, study, recipes)
    with open_run_folder(places.out) as folder:
        run_study_in(folder, source, weights, places, study, reporter)


def check_before_ray(
    places: Places, study: Study, recipes: Sequence[Recipe]
) -> tuple[Source, Pretrained]:
    """Whatever can be refused without Ray is refused first."""
    for recipe in recipes:
        check_recipe(recipe)
    source = places.read_source()
    require_two_classes(source.images["label"])
    apply_task(source.images["label"].tolist(), study.task)
    weights = Pretrained(places.weights)
    for recipe in recipes:
        weights.of(recipe)
    return source, weights


def run_study_in(
    folder: RunFolder,
    source: Source,
    weights: Pretrained,
    places: Places,
    study: Study,
    reporter: Reporter,
) -> None:
    folder.require_same(study.settings(source.images))
    cache = places.open_cache()
    named = load_recipes(study.recipes, study.overrides) if study.recipes else []
    with ray_session(places.address, folder.path / "logs") as cluster:
        from ad_ray.distributed.hiring import hire

        crew = hire(cluster, study.workers, study.gpu, [source.root, folder.record], reporter.say)
        cluster = Cluster.current(cluster.embedded)
        recipes = named or load_recipes(_default_recipes(crew, folder), study.overrides)
        reporter.say(f"Training {', '.join(r.name for r in recipes)} on {crew}: {cluster}.")
        folder.require_same(describe_recipes(recipes))

        audit = audit_source(source, cache, _scope(study, recipes, folder), reporter)
        reporter.say(study.choose_task(recipes[0], audit)[1])
        workshop = Workshop(source, cache, audit, weights, reporter, places.command)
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

"""`run` and `train`: audit the scans, cross-validate the recipes, write a model and a report."""

from dataclasses import replace

from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.loading import load_recipes
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.audited_data import AuditedData
from ad_ray.runs.config import RunConfig
from ad_ray.runs.inputs import Inputs, check_inputs, choose_preparation
from ad_ray.runs.outputs.profile import profile_in_background
from ad_ray.runs.outputs.publish import publish_plan
from ad_ray.runs.outputs.results import small_class_notes
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.plan import describe_recipes, make_plan, record_plan
from ad_ray.runs.regression.inputs import check_regression_inputs
from ad_ray.runs.regression.publish import publish_regression
from ad_ray.runs.run_folder import RunFolder, open_run_folder
from ad_ray.runs.training import train_plans
from ad_ray.runs.workers import Workers, start_workers

CPU_RECIPES = ("tissue-linear", "small-cnn")
GPU_RECIPES = (*CPU_RECIPES, "light-cnn")


def run_training(paths: RunPaths, config: RunConfig, reporter: Reporter) -> None:
    """Check the inputs, lock the run folder, and train there."""
    if config.target is None:
        # The hardware is not known yet, so every recipe that may be chosen is checked.
        candidates = load_recipes(config.recipes or GPU_RECIPES, config.overrides)
        inputs = check_inputs(paths, config, candidates)
    else:
        recipes = load_recipes(config.recipes or CPU_RECIPES, config.overrides)
        inputs, config = check_regression_inputs(paths, config, recipes)
    with open_run_folder(paths.out) as folder:
        train_and_publish(folder, inputs, config, reporter)


def train_and_publish(
    folder: RunFolder, inputs: Inputs, config: RunConfig, reporter: Reporter
) -> None:
    """Do every stage from Ray's start to the report. Finished folds are not trained again."""
    folder.require_same(config.settings(inputs.source.images))
    inputs = choose_preparation(inputs, folder, reporter)
    with start_workers(inputs, folder, config.workers, config.gpu, reporter) as workers:
        recipes = _choose_recipes(inputs, config, workers, folder)
        names = ", ".join(recipe.name for recipe in recipes)
        reporter.say(f"Training {names} on {workers.resources}: {workers.cluster}.")
        folder.require_same(describe_recipes(recipes))

        scope = config.protocol_class.audit_scope(recipes, config.splits, folder.may_use_copies)
        data = AuditedData(inputs.source, inputs.cache, replace(scope, gpu=config.gpu), reporter)
        reporter.say(config.choose_task(recipes[0], data.audit).explanation)
        plan = make_plan(folder, config, recipes, data, inputs.weights)
        record_plan(plan, inputs.paths.command)
        for note in small_class_notes(plan.small_classes):
            reporter.say(note)
        with profile_in_background(plan) as profile:
            train_plans([plan], inputs.weights, workers, reporter)
    publish = publish_plan if config.target is None else publish_regression
    reporter.say(publish(plan, profile.result(), inputs.paths.command))
    reporter.say(f"Report: {folder.path / 'report.html'}\nModel:  {folder.path / 'model'}")


def _choose_recipes(
    inputs: Inputs, config: RunConfig, workers: Workers, folder: RunFolder
) -> list[Recipe]:
    """A resumed run keeps the defaults that it began with, whatever the hardware is now."""
    defaults = tuple((folder.settings or {}).get("recipes", ()))
    if defaults not in (CPU_RECIPES, GPU_RECIPES):
        defaults = GPU_RECIPES if workers.resources.gpus else CPU_RECIPES
    recipes = inputs.recipes if config.recipes else load_recipes(defaults, config.overrides)
    return folder.as_recorded(recipes, config.overrides)

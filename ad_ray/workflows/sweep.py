"""`sweep`: train variants of a recipe, choose one on a selection set, score it on the others."""

from dataclasses import replace

from ad_ray.auditing.audit import Scope
from ad_ray.progress.reporter import Reporter
from ad_ray.runs.audited_data import AuditedData
from ad_ray.runs.config import RunConfig
from ad_ray.runs.inputs import check_inputs, choose_preparation
from ad_ray.runs.outputs.profile import profile_in_background
from ad_ray.runs.outputs.publish import publish_plan
from ad_ray.runs.outputs.results import small_class_notes
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.plan import describe_recipes, make_plan
from ad_ray.runs.run_folder import open_run_folder
from ad_ray.runs.workers import start_workers
from ad_ray.storage import Location
from ad_ray.sweeps.results import conclude_sweep
from ad_ray.sweeps.search import Search
from ad_ray.sweeps.space import RecipeSpace
from ad_ray.sweeps.trials import balance_notes, train_trials


def run_sweep(
    paths: RunPaths,
    config: RunConfig,
    space_file: Location | None,
    parallel: int | None,
    reporter: Reporter,
) -> None:
    """Search the space in `space_file`, or else the imbalance strategies, `parallel` at a time."""
    config = replace(config, command="sweep")
    space = RecipeSpace.load(space_file, config.recipes, config.overrides)
    inputs = check_inputs(paths, config, space.extremes())
    with open_run_folder(paths.out) as folder:
        space = space.with_recipes(folder.as_recorded(space.recipes, config.overrides))
        settings = {**space.settings(), **config.settings(inputs.source.images)}
        folder.require_same({**settings, **describe_recipes(space.recipes)})
        inputs = choose_preparation(inputs, folder, reporter)
        with start_workers(inputs, folder, config.workers or 1, config.gpu, reporter) as workers:
            # Augmented copies are themselves an imbalance strategy, so they stay out.
            preprocessing = [one.preprocessing for one in space.recipes]
            scope = Scope(preprocessing, splits=config.splits, gpu=config.gpu)
            data = AuditedData(inputs.source, inputs.cache, scope, reporter)
            reporter.say(config.choose_task(space.recipes[0], data.audit).explanation)
            plan = make_plan(
                folder, config, space.recipes, data, inputs.weights, selection_set=True
            )
            folder.claim({**settings, **plan.settings})
            data.audit.write(folder.path, paths.command)
            notes = balance_notes(plan.cohort, space.values)
            for note in notes + small_class_notes(plan.small_classes):
                reporter.say(note)
            record = folder.path / "trials" / "trials.json"
            search = Search(space.values, space.recipe_at, record, config.seed)
            with profile_in_background(plan) as profile:
                train_trials(search, plan, inputs.weights, workers, parallel, reporter)
        winner, summary = conclude_sweep(search, plan, notes)
        reporter.say(publish_plan(winner, profile.result(), paths.command, summary))
    for title, name in (("Report", "report.html"), ("Recipe", "winner.toml"), ("Model", "model")):
        reporter.say(f"{title + ':':<8}{folder.path / name}")

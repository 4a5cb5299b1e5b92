"""`reproduce`: every paper under its own protocol, on unseen subjects, and with shuffled diagnoses.

Each is an ordinary run folder under runs/, so each resumes, and has its own report and model.
"""

from collections.abc import Sequence
from contextlib import ExitStack

from ad_ray.auditing.audit import Scope
from ad_ray.errors import UserError
from ad_ray.progress.reporter import Reporter
from ad_ray.reproduction.control import score_control
from ad_ray.reproduction.duration import describe_time
from ad_ray.reproduction.experiments import list_experiments, select_runs
from ad_ray.reproduction.table import ReproductionTable
from ad_ray.reproduction.training import (
    open_folders,
    plan_unpublished,
    publish_finished,
    train_paper,
)
from ad_ray.runs.audited_data import AuditedData
from ad_ray.runs.config import RunConfig
from ad_ray.runs.inputs import check_inputs, choose_preparation
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.plan import describe_chain
from ad_ray.runs.run_folder import open_run_folder
from ad_ray.runs.workers import start_workers


def run_reproduction(
    paths: RunPaths, config: RunConfig, comparisons: bool, only: Sequence[str], reporter: Reporter
) -> None:
    """Train the runs whose names match `only`, or all, and tabulate every run that has finished."""
    out = paths.out.absolute()
    experiments = list_experiments(out)
    runs = select_runs(experiments, config, comparisons, only)
    inputs = check_inputs(paths, config, list(dict.fromkeys(run.recipe for run in runs)))
    settings = config.settings(inputs.source.images) | {"command": "reproduce", "task": config.task}
    with open_run_folder(out) as folder, ExitStack() as until_the_end:
        folder.require_same(settings)
        inputs = choose_preparation(inputs, folder, reporter)
        folders = until_the_end.enter_context(open_folders(runs))
        with start_workers(inputs, folder, config.workers, config.gpu, reporter) as workers:
            preprocessing = [run.recipe.preprocessing for run in runs]
            scope = Scope(preprocessing, splits=config.splits, gpu=config.gpu)
            data = AuditedData(inputs.source, inputs.cache, scope, reporter)
            papers = plan_unpublished(runs, folders, data, inputs.weights)
            left = [plan for plans in papers.values() for plan in plans]
            folder.claim(settings | describe_chain(data.chain))
            data.audit.write(folder.path, paths.command)
            reporter.say(f"Runs left to train: {len(left)}; {workers.cluster}.")
            table = ReproductionTable(out, experiments, score_control(data, config), data.audit)
            table.write()

            @until_the_end.callback  # Even after an interruption, and once Ray has stopped.
            def write_what_finished() -> None:
                publish_finished(left, paths.command, reporter)
                reporter.say(table.write())
                reporter.say(f"Report: {out / 'report.html'}")

            if papers:
                reporter.say(describe_time(papers, workers.resources))
            # A paper at a time: its runs share their inputs, and the table grows as they finish.
            failures = []
            for plans in papers.values():
                data.release_tensors()
                failures += train_paper(plans, inputs, workers, table.obstacles, reporter)
                table.write()
    if failures:
        raise UserError(f"Some runs did not finish. {' '.join(failures)}")

"""Plan, train and publish the runs of `reproduce`. One that fails does not stop the others."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ad_ray.errors import LostWorkerError, StorageError, UserError
from ad_ray.models.pretrained import Pretrained
from ad_ray.progress.reporter import Reporter
from ad_ray.reproduction.experiments import ExperimentRun
from ad_ray.runs.audited_data import AuditedData
from ad_ray.runs.inputs import Inputs
from ad_ray.runs.outputs.profile import profile_data
from ad_ray.runs.outputs.publish import is_published, publish_plan
from ad_ray.runs.plan import Plan, describe_recipes, make_plan, record_plan
from ad_ray.runs.run_folder import RunFolder, open_run_folder
from ad_ray.runs.training import train_plans
from ad_ray.runs.workers import Workers
from ad_ray.storage import Location


@contextmanager
def open_folders(runs: Sequence[ExperimentRun]) -> Iterator[list[RunFolder]]:
    """Lock every run's folder for the block. One that holds another recipe is refused."""
    with ExitStack() as locks:
        folders = [locks.enter_context(open_run_folder(run.path)) for run in runs]
        for run, folder in zip(runs, folders, strict=True):
            folder.require_same(describe_recipes([run.recipe]))
        yield folders


def plan_unpublished(
    runs: Sequence[ExperimentRun],
    folders: Sequence[RunFolder],
    data: AuditedData,
    weights: Pretrained,
) -> dict[str, list[Plan]]:
    """Return the plans of the runs that have not finished, by paper."""
    papers: dict[str, list[Plan]] = defaultdict(list)
    for run, folder in zip(runs, folders, strict=True):
        if not is_published(plan := make_plan(folder, run.config, [run.recipe], data, weights)):
            papers[run.paper].append(plan)
    return papers


def train_paper(
    plans: Sequence[Plan],
    inputs: Inputs,
    workers: Workers,
    obstacles: dict[Location, str],
    reporter: Reporter,
) -> list[str]:
    """Train and publish one paper's runs, and return the messages of those that failed.

    Args:
        obstacles: Gains the folder of each run that the data does not allow, with the reason.
    """
    possible, failures = [], []
    for plan in plans:
        try:
            record_plan(plan)
            possible.append(plan)
        except UserError as error:
            obstacles[plan.folder.path] = str(error)
            reporter.say(f"Skipping {plan.folder.path.name}. {error}")
    waiting = possible
    while waiting:
        try:
            train_plans(waiting, inputs.weights, workers, reporter)
        except (LostWorkerError, StorageError) as error:
            failures.append(str(error))
            break
        except UserError as error:  # Such as a divergence, in the first that is unfinished.
            failures.append(str(error))
        waiting = [plan for plan in waiting if plan.unfinished(plan.recipes[0])][1:]
    publish_finished(possible, inputs.paths.command, reporter)
    return failures


def publish_finished(plans: Sequence[Plan], command: str, reporter: Reporter) -> None:
    """Write the results of each plan that is trained, but has none yet."""
    for plan in plans:
        if not (plan.unfinished(plan.recipes[0]) or is_published(plan)):
            headline = publish_plan(plan, profile_data(plan), command)
            reporter.say(f"{plan.folder.path.name}: {headline}")

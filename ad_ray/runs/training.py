"""Train the unfinished folds of some plans on Ray, with progress bars and restarts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ad_ray.data.source import COVARIATES
from ad_ray.errors import LostWorkerError
from ad_ray.models.pretrained import Pretrained
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.plan import Plan
from ad_ray.runs.workers import Workers
from ad_ray.training.cross_validation import Job, OnProgress

_RESTARTS_A_FOLD = 3

_Work = Sequence[tuple[Plan, Recipe]]


def train_plans(
    plans: Sequence[Plan], weights: Pretrained, workers: Workers, reporter: Reporter
) -> None:
    """Train every fold that has no result. After a lost worker or node, new workers go on."""
    from ad_ray.distributed.reservation import replace_lost

    work = [(plan, recipe) for plan in plans for recipe in plan.recipes]

    def count_left() -> int:
        return sum(len(plan.unfinished(recipe)) for plan, recipe in work)

    total, left, failures = sum(plan.protocol.folds for plan, _ in work), count_left(), 0
    if left < total:
        reporter.say(f"Resuming: {total - left} of {total} folds are already trained.")
    while left:
        unfinished = [(plan, recipe) for plan, recipe in work if plan.unfinished(recipe)]
        try:
            with _progress_bars(unfinished, len(plans) > 1, reporter) as show:
                return _fit(unfinished, weights, workers, show)
        except LostWorkerError:
            before, left = left, count_left()
            if (failures := 1 if left < before else failures + 1) > _RESTARTS_A_FOLD:
                raise
            reporter.say("A worker failed; starting again from the checkpoints.")
            replace_lost(workers.cluster.embedded, workers.resources, reporter.say)


def _fit(work: _Work, weights: Pretrained, workers: Workers, on_progress: OnProgress) -> None:
    from ad_ray.distributed.train import train

    jobs = [make_job(plan, recipe, weights) for plan, recipe in work]
    record = work[0][0].folder.record
    train(jobs, record, workers.cluster.embedded, workers.resources, on_progress)


def make_job(plan: Plan, recipe: Recipe, weights: Pretrained) -> Job:
    """Return what a worker needs to train a recipe's unfinished folds."""
    return Job(
        recipe,
        len(plan.cohort.classes),
        plan.cohort.seed,
        plan.protocol.images(recipe),
        {files.fold: plan.protocol.split(recipe, files.fold) for files in plan.unfinished(recipe)},
        plan.files(recipe)[0].folder,
        weights.of(recipe),
        plan.data.audit.usable[COVARIATES],
        plan.age_samples if recipe.needs_whole_subject else {},  # A network's lines come later.
    )


@contextmanager
def _progress_bars(work: _Work, name_by_folder: bool, reporter: Reporter) -> Iterator[OnProgress]:
    """One bar at a time: for a recipe's inputs, and then for all its folds."""
    bars: dict[tuple[int, str], Callable[[float], None]] = {}
    with ExitStack() as current_bar:

        def show(position: int, fold: int, stage: str, share: float) -> None:
            plan, recipe = work[position]
            name = plan.folder.path.name if name_by_folder else recipe.name
            if stage == "training":
                folds = plan.protocol.folds
                title = f"{name}, {folds} folds" if folds > 1 else name
                share = (fold + share) / folds
            elif (position, "training") in bars:
                return
            else:
                title = f"{name}, preparing inputs"
            if (position, stage) not in bars:
                current_bar.close()
                bars[position, stage] = current_bar.enter_context(reporter.progress(title))
            bars[position, stage](share)

        yield show

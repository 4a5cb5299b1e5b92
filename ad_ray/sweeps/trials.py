"""Train a sweep's trials."""

from collections.abc import Sequence

import numpy as np

from ad_ray.data.folds import Cohort
from ad_ray.data.source import COVARIATES
from ad_ray.distributed.capacity import WorkerResources
from ad_ray.models.pretrained import Pretrained
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.schema import Recipe
from ad_ray.recipes.search_space import SearchSpace
from ad_ray.runs.plan import Plan
from ad_ray.runs.workers import Workers
from ad_ray.sweeps.objective import SweepObjective
from ad_ray.sweeps.search import Search, Trial

_SMALL_TRIALS_A_GPU = 4
_BALANCED = 1.2  # The largest class's subjects over the smallest's.


def balance_notes(cohort: Cohort, space: SearchSpace) -> list[str]:
    """Warn if imbalance strategies are compared on classes that are already balanced."""
    subjects, images = cohort.count_subjects(), np.bincount(cohort.label)
    imbalance = max(counts.max() / counts.min() for counts in (subjects, images))
    if "imbalance" not in space.space or imbalance > _BALANCED:
        return []
    return [
        f"This task has no imbalance to correct ({' and '.join(map(str, subjects))} people), so "
        "the strategies can differ by little more than noise."
    ]


def train_trials(
    search: Search,
    plan: Plan,
    weights: Pretrained,
    workers: Workers,
    parallel: int | None,
    reporter: Reporter,
) -> None:
    """Train the search's unfinished trials on Ray Tune, at most `parallel` at a time."""
    if not search.left:
        return
    from ad_ray.distributed.tune import run_trials

    if finished := search.size - search.left:
        reporter.say(f"Resuming: {finished} of {search.size} trials are already finished.")
    tensors = {one.preprocessing: plan.data.tensor(one.preprocessing) for one in plan.recipes}
    folder, covariates = plan.folder.path / "trials", plan.data.audit.usable[COVARIATES]
    objective = SweepObjective(plan.cohort, tensors, weights, folder, covariates, plan.age_samples)
    resources = _trial_resources(workers.resources, plan.recipes)
    with reporter.progress(f"{search.size} trials of {objective.folds} folds") as advance:

        def show(changed: Trial) -> None:
            if changed.status == "failed":
                reporter.say(f"{search.name_of(changed)} failed. {changed.error}")
            done = [
                len(trial.fold_scores) / objective.folds if trial.status == "unfinished" else 1
                for trial in search.trials
            ]
            advance(sum(done) / search.size)

        record = plan.folder.record
        run_trials(search, objective, record, workers.cluster, resources, parallel, show)


def _trial_resources(resources: WorkerResources, recipes: Sequence[Recipe]) -> WorkerResources:
    """Trials side by side use cores better than threads do, and give the same sums anywhere."""
    is_large = resources.workers > 1 or any(recipe.backbones for recipe in recipes)
    return WorkerResources(
        resources.workers, 1, resources.gpus if is_large else resources.gpus / _SMALL_TRIALS_A_GPU
    )

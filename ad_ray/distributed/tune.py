"""Run a search's trials on Ray Tune. One step of a trial trains one fold."""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Protocol
from unittest.mock import patch

from ray import tune
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search import Searcher

from ad_ray.distributed.capacity import Cluster, WorkerResources
from ad_ray.distributed.ray_patches import HEAD_NODE_RESOURCE
from ad_ray.distributed.reservation import MOST_MINUTES_TO_WAIT, not_supplied
from ad_ray.distributed.trial_actor import RESTARTS_A_TRIAL, Objective, TrialActor, TrialContext
from ad_ray.errors import UserError
from ad_ray.recipes.schema import Recipe
from ad_ray.storage import Location

_SEARCHING_AT_ONCE = 4  # On a cluster that can grow. Optuna learns only from finished trials.
_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "3600",  # A rerun reads our own record, which is never behind.
}


class TrialLike(Protocol):
    """One recipe to cross-validate."""

    key: str
    fold_scores: list[float]

    def end(self, folds: int, error: str, may_succeed_later: bool) -> None:
        """Note that no more of its `folds` will be trained. `error` is empty unless it failed."""


class SearchLike[T: TrialLike](Protocol):
    """Chooses the trials. It stays on the driver."""

    @property
    def trials(self) -> Sequence[T]:
        """All so far, with those of earlier runs. The first is never stopped early."""

    @property
    def left(self) -> int:
        """How many trials `propose` may still give."""

    @property
    def is_adaptive(self) -> bool:
        """Whether it learns from finished trials. If so, weak trials are stopped early."""

    def propose(self) -> T | None: ...

    def recipe_of(self, trial: T) -> Recipe: ...

    def finish(self, trial: T) -> None: ...


@dataclass
class _SearchAdapter[T: TrialLike](Searcher):
    """Hands Tune the search's trials, and tells the search what becomes of them."""

    search: SearchLike[T]
    folds: int
    on_change: Callable[[T], None]

    def __post_init__(self) -> None:
        super().__init__("score", "max")
        self.running: dict[str, T] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for a restore that we never ask for.

    def save(self, checkpoint_path: str) -> None:
        pass

    def suggest(self, trial_id: str) -> Any:
        if not (trial := self.search.propose()):
            return Searcher.FINISHED
        self.running[trial_id] = trial
        return {"key": trial.key, "recipe": self.search.recipe_of(trial)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self.running[trial_id].fold_scores = result["fold_scores"]
        self.on_change(self.running[trial_id])

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial = self.running.pop(trial_id)
        if error or not result:
            lost = f"Its worker died {1 + RESTARTS_A_TRIAL} times; it may need more memory."
            result = {"fold_scores": trial.fold_scores, "error": lost, "may_succeed_later": True}
        if result.get("ends_the_sweep"):
            return
        trial.fold_scores = result["fold_scores"]
        trial.end(self.folds, result.get("error", ""), result.get("may_succeed_later", False))
        self.search.finish(trial)
        self.on_change(trial)


class _SuccessiveHalving(ASHAScheduler):
    """Stops the worse half after 1, 2, 4… folds, but never the first trial."""

    def __init__(self, search: SearchLike[Any], folds: int) -> None:
        super().__init__("folds", "score", "max", folds, reduction_factor=2)
        self._first = search.trials[0].key
        no_controller: Any = None  # This scheduler never consults it.
        for trial in search.trials:  # Those of an earlier run still set the bar.
            earlier: Any = SimpleNamespace(trial_id=trial.key)
            self.on_trial_add(no_controller, earlier)
            for count in range(1, len(trial.fold_scores) + 1):
                result = {"folds": count, "score": sum(trial.fold_scores[:count]) / count}
                super().on_trial_result(no_controller, earlier, result)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        action = super().on_trial_result(tune_controller, trial, result)
        return TrialScheduler.CONTINUE if trial.config["key"] == self._first else action


class _Watchdog(tune.Callback):
    """Ends the sweep where going on would only fail every trial, or wait for ever."""

    def __init__(self, resources: WorkerResources) -> None:
        self.resources, self.busy_at = resources, time.monotonic()

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if any(trial.status == "RUNNING" for trial in trials):
            self.busy_at = time.monotonic()
        elif time.monotonic() - self.busy_at > 60 * MOST_MINUTES_TO_WAIT:
            raise not_supplied(self.resources)
        for trial in trials:
            if trial.status == "TERMINATED" and (cause := trial.last_result.get("ends_the_sweep")):
                raise UserError(cause)


def run_trials[T: TrialLike](
    search: SearchLike[T],
    objective: Objective,
    record: Location,
    cluster: Cluster,
    resources: WorkerResources,
    parallel: int | None,
    on_change: Callable[[T], None],
) -> None:
    """Run trials until the search proposes no more.

    Args:
        record: A file that every worker must be able to see, as a check of shared storage.
        resources: What one trial needs.
        parallel: The most trials at once. None runs as many as fit.
        on_change: Called after each fold of a trial, and when the trial ends.
    """
    folds, is_adaptive = objective.folds, search.is_adaptive
    if is_adaptive and not parallel:
        # One more than fit, since Tune keeps a finished trial's actor only for one that waits.
        parallel = max(cluster.room_for(resources) + 1, _SEARCHING_AT_ONCE * cluster.can_grow)
    context = TrialContext(objective, record, resources, cluster.embedded)
    # A data-parallel trial's actor only waits for its workers, so it must not take their places.
    bundle = resources.each if resources.workers == 1 else {HEAD_NODE_RESOURCE: 0.001}
    if resources.workers > 1 and not cluster.can_grow:
        parallel = min(parallel or search.left, cluster.room_for(resources))
    elif resources.workers > 1:
        parallel = parallel or _SEARCHING_AT_ONCE
    pending = {"TUNE_MAX_PENDING_TRIALS_PG": str(parallel or search.left)}
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, _SETTINGS | pending):
        tune.Tuner(
            tune.with_resources(
                tune.with_parameters(TrialActor, context=context),
                tune.PlacementGroupFactory([bundle]),
            ),
            tune_config=tune.TuneConfig(
                search_alg=_SearchAdapter(search, folds, on_change),
                scheduler=_SuccessiveHalving(search, folds) if is_adaptive else None,
                num_samples=search.left,
                max_concurrent_trials=parallel,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=folder,
                failure_config=tune.FailureConfig(max_failures=RESTARTS_A_TRIAL),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                callbacks=[_Watchdog(resources)],
                verbose=0,
            ),
        ).fit()

"""Run a sweep's trials on Ray Tune. A trial's step is one fold, and its actor serves the next."""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search import Searcher

from ad_ray.distributed.capacity import Cluster, WorkerResources
from ad_ray.distributed.reservation import MOST_MINUTES_TO_WAIT, not_supplied
from ad_ray.distributed.trial_actor import RESTARTS_A_TRIAL, Setting, TrialActor
from ad_ray.errors import UserError
from ad_ray.storage import Location
from ad_ray.sweeps.objective import SweepObjective
from ad_ray.sweeps.search import Search, Trial

_SEARCHING_AT_ONCE = 4  # On a cluster that can grow. Optuna learns only from finished trials.
_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "3600",  # A rerun reads our own record, which is never behind.
}


@dataclass
class _Sweep(Searcher):
    """Hands Tune the search's trials, and notes what becomes of them."""

    search: Search
    folds: int
    on_change: Callable[[Trial], None]

    def __post_init__(self) -> None:
        super().__init__("score", "max")
        self.running: dict[str, Trial] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher for a restore that we never ask for.

    def save(self, checkpoint_path: str) -> None:
        pass

    def suggest(self, trial_id: str) -> Any:
        if not (trial := self.search.propose()):
            return Searcher.FINISHED
        self.running[trial_id] = trial
        return {"key": trial.key, "recipe": self.search.recipe_at(trial.point)}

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
        trial.fold_scores, trial.error = result["fold_scores"], result.get("error", "")
        trial.may_succeed_later = result.get("may_succeed_later", False)
        whole = len(trial.fold_scores) == self.folds
        trial.status = "failed" if trial.error else "ok" if whole else "stopped"
        self.search.finish(trial)
        self.on_change(trial)


class _Halving(ASHAScheduler):
    """Stops the worse half after 1, 2, 4… folds, but never the baseline."""

    def __init__(self, search: Search, folds: int) -> None:
        super().__init__("folds", "score", "max", folds, reduction_factor=2)
        self._baseline = search.trials[0].key
        for trial in search.trials:  # Those of an earlier run still set the bar.
            earlier: Any = SimpleNamespace(trial_id=trial.key)
            for count in range(1, len(trial.fold_scores) + 1):
                self._brackets[0].on_result(earlier, count, sum(trial.fold_scores[:count]) / count)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        action = super().on_trial_result(tune_controller, trial, result)
        return TrialScheduler.CONTINUE if trial.config["key"] == self._baseline else action


class _Watch(tune.Callback):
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


def run_trials(
    search: Search,
    objective: SweepObjective,
    record: Location,
    cluster: Cluster,
    resources: WorkerResources,
    parallel: int | None,
    on_change: Callable[[Trial], None],
) -> None:
    """`resources` is one trial's. Every worker must see the file `record`."""
    folds, is_adaptive = objective.cohort.folds, bool(search.space.trials)
    if is_adaptive and not parallel:
        # One more than fit, since Tune keeps a finished trial's actor only for one that waits.
        parallel = max(cluster.room_for(resources) + 1, _SEARCHING_AT_ONCE * cluster.can_grow)
    setting = Setting(objective, record, resources, cluster.embedded)
    # A data-parallel trial's actor only waits for its workers, so it must not take their places.
    bundle = resources.each if resources.workers == 1 else {"node:__internal_head__": 0.001}
    if resources.workers > 1 and not cluster.can_grow:
        parallel = min(parallel or search.left, cluster.room_for(resources))
    elif resources.workers > 1:
        parallel = parallel or _SEARCHING_AT_ONCE
    pending = {"TUNE_MAX_PENDING_TRIALS_PG": str(parallel or search.left)}
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, _SETTINGS | pending):
        tune.Tuner(
            tune.with_resources(
                tune.with_parameters(TrialActor, setting=setting),
                tune.PlacementGroupFactory([bundle]),
            ),
            tune_config=tune.TuneConfig(
                search_alg=_Sweep(search, folds, on_change),
                scheduler=_Halving(search, folds) if is_adaptive else None,
                num_samples=search.left,
                max_concurrent_trials=parallel,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=folder,
                failure_config=tune.FailureConfig(max_failures=RESTARTS_A_TRIAL),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                callbacks=[_Watch(resources)],
                verbose=0,
            ),
        ).fit()

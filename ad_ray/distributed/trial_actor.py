"""The actor that trains trials one after another, and keeps their data between them."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from ray import tune

from ad_ray.distributed.capacity import Cluster, WorkerResources
from ad_ray.distributed.reservation import too_small
from ad_ray.errors import LostWorkerError, StorageError, UserError, describe_os_error
from ad_ray.recipes.schema import Recipe
from ad_ray.storage import Location, require_visible
from ad_ray.training.cross_validation import FoldTrainer, Job
from ad_ray.training.memory import TooLittleMemoryError

RESTARTS_A_TRIAL = 4


class _NoRoomError(Exception):
    pass


class Objective(Protocol):
    """Scores one fold of a trial. It is sent to every actor."""

    @property
    def folds(self) -> int: ...

    def score(self, recipe: Recipe, key: str, fold: int, train: Callable[[Job], None]) -> float:
        """Return the fold's score, of which more is better. It may call `train` first."""


@dataclass(frozen=True)
class TrialContext:
    """What all the trials share."""

    objective: Objective
    record: Location
    resources: WorkerResources
    embedded: bool


class TrialActor(tune.Trainable):
    def setup(self, config: dict[str, Any], context: TrialContext) -> None:  # type: ignore[override]
        self.context, self.fold_scores = context, list[float]()
        self.is_suspect = False
        resources = context.resources
        self.trainer = FoldTrainer(
            torch.device("cuda" if resources.gpus else "cpu"), resources.cpus, resources.gpus
        )

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.fold_scores = []
        return True

    def step(self) -> dict[str, Any]:
        """Train and score the next fold.

        An error is returned as a result. If it were raised, Tune would replace the actor and
        repeat the trial.
        """
        if self.is_suspect:  # Some CUDA errors outlast their trial. Tune starts a new actor.
            os._exit(1)
        objective, scores = self.context.objective, self.fold_scores
        ended = {"fold_scores": scores, "done": True}
        try:
            require_visible(self.context.record)
            scores.append(
                objective.score(self.config["recipe"], self.config["key"], len(scores), self._train)
            )
        except (StorageError, _NoRoomError) as error:
            return {**ended, "ends_the_sweep": str(error)}
        except OSError as error:
            return {**ended, "ends_the_sweep": describe_os_error(error)}
        except (LostWorkerError, TooLittleMemoryError) as error:
            return {**ended, "error": str(error), "may_succeed_later": True}
        except UserError as error:
            return {**ended, "error": str(error)}
        except Exception as error:
            logging.getLogger(__name__).exception("A trial failed.")
            self.is_suspect = self.context.resources.gpus > 0
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            return {**ended, "error": cause, "may_succeed_later": True}
        return {
            "fold_scores": list(scores),
            "folds": len(scores),
            "score": sum(scores) / len(scores),
            "done": len(scores) == objective.folds,
        }

    def _train(self, job: Job) -> None:
        context = self.context
        if context.resources.workers == 1:
            (fold,) = job.splits
            return self.trainer.train(job, fold, lambda *_: None)
        from ad_ray.distributed.train import train

        for restarts_left in reversed(range(1 + RESTARTS_A_TRIAL)):
            cluster = Cluster.current(context.embedded)
            if not (cluster.can_grow or cluster.room_for(context.resources)):
                raise _NoRoomError(too_small(cluster, context.resources))
            try:
                return train(
                    [job], context.record, context.embedded, context.resources, lambda *_: None
                )
            except LostWorkerError:
                if not restarts_left:
                    raise

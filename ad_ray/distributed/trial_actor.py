"""The actor that trains a sweep's trials, one after another, and keeps their data."""

import logging
from dataclasses import dataclass
from typing import Any

import torch
from ray import tune
from threadpoolctl import threadpool_limits

from ad_ray.distributed.capacity import Crew
from ad_ray.errors import LostWorkerError, StorageError, UserError, describe_os_error
from ad_ray.evaluation.arena import Arena
from ad_ray.storage import Location, require_visible
from ad_ray.training.cross_validation import Bench, Job


@dataclass(frozen=True)
class Setting:
    arena: Arena
    record: Location
    crew: Crew
    embedded: bool


class TrialActor(tune.Trainable):
    def setup(self, config: dict[str, Any], setting: Setting) -> None:  # type: ignore[override]
        self.setting, self.fold_scores = setting, list[float]()
        threadpool_limits(setting.crew.cpus)
        torch.set_num_threads(setting.crew.cpus)
        self.bench = Bench(torch.device("cuda" if setting.crew.gpus else "cpu"))

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.fold_scores = []
        return True

    def step(self) -> dict[str, Any]:
        """An error is a result: raised, it would cost the actor and be tried again."""
        arena, scores = self.setting.arena, self.fold_scores
        ended = {"fold_scores": scores, "done": True}
        try:
            require_visible(self.setting.record)
            scores.append(
                arena.score(self.config["recipe"], self.config["key"], len(scores), self._train)
            )
        except LostWorkerError:
            raise
        except StorageError as error:
            return {**ended, "no_storage": str(error)}
        except OSError as error:
            return {**ended, "no_storage": describe_os_error(error)}
        except UserError as error:
            return {**ended, "error": str(error)}
        except Exception as error:
            logging.getLogger(__name__).exception("A trial failed.")
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            return {**ended, "error": cause, "may_succeed_later": True}
        return {
            "fold_scores": list(scores),
            "folds": len(scores),
            "score": sum(scores) / len(scores),
            "done": len(scores) == arena.cohort.folds,
        }

    def _train(self, job: Job) -> None:
        if self.setting.crew.workers == 1:
            (fold,) = job.splits
            return self.bench.train(job, fold, lambda *_: None)
        from ad_ray.distributed.train import train

        train([job], self.setting.record, self.setting.embedded, self.setting.crew, lambda *_: None)

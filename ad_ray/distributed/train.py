"""Run the cross-validation on Ray Train workers, all recipes and folds in one `fit()`."""

import json
import math
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
import torch
from pyarrow.fs import LocalFileSystem
from ray.train.torch import TorchConfig, get_device

from ad_ray.distributed import ray_patches
from ad_ray.distributed.capacity import WorkerResources
from ad_ray.distributed.private_backend import PrivateTorchConfig
from ad_ray.distributed.reservation import MOST_MINUTES_TO_WAIT
from ad_ray.errors import LostWorkerError, UserError
from ad_ray.storage import Location, require_visible
from ad_ray.training.cross_validation import Job, OnProgress, cross_validate
from ad_ray.training.process_group import ProcessGroup

if TYPE_CHECKING:  # Type checkers take the public names for those of the old Ray Train.
    from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.exceptions import TrainingFailedError
    from ray.train.v2.torch.torch_trainer import TorchTrainer
else:
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer

_PROGRESS_SECONDS = 0.5
# Otherwise glibc returns each large tensor to the system, and a third of a step is page faults.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
}


class _ClusterTrainer(ray_patches.NoSigintHandler, TorchTrainer):
    """The trainer for a cluster that someone else started."""


class EmbeddableTrainer(ray_patches.NoPlacementGroupCleaner, _ClusterTrainer):
    """A trainer that can run on the embedded Ray, which ends with the command."""


class _LeanTrainer(ray_patches.NoAutoscalingOrDatasetActors, EmbeddableTrainer):
    """The same with a quicker start, for training that reads no Ray dataset."""


def train(
    jobs: Sequence[Job],
    record: Location,
    embedded: bool,
    resources: WorkerResources,
    on_progress: OnProgress,
) -> None:
    """Train every fold of every job, and return when all are saved.

    Args:
        jobs: What to train. Workers on one node share a single copy of their arrays.
        record: A file in the run folder. Each worker checks that it can see it.
        embedded: Whether this is the command's private Ray, which opens no port to the network.
        resources: The workers, which train each fold together.
        on_progress: Called on the driver with the latest progress, about twice a second.

    Raises:
        LostWorkerError: Training failed in a way that another attempt may get past.
    """
    # Ray Train wants a folder, but keeps nothing of ours in it, so it need not be shared.
    with tempfile.TemporaryDirectory(prefix="ad-ray-fit-") as folder:
        progress_key = f"ad-ray-progress-{uuid.uuid4().hex}"
        private: Any = PrivateTorchConfig(rendezvous_file=Path(folder) / "rendezvous")
        trainer = (_LeanTrainer if embedded else _ClusterTrainer)(
            _train_on_worker,
            train_loop_config={"jobs": ray.put(jobs), "record": record, "progress": progress_key},
            torch_config=private if embedded else TorchConfig(),
            scaling_config=ScalingConfig(
                num_workers=resources.workers,
                use_gpu=resources.gpus > 0,
                resources_per_worker=resources.each,
            ),
            run_config=RunConfig(
                storage_path=folder,
                storage_filesystem=LocalFileSystem(),
                # It tries for a minute at a time to start its workers, and by default for ever.
                failure_config=FailureConfig(
                    controller_failure_limit=MOST_MINUTES_TO_WAIT,
                    max_preemption_failures=0,  # Its own restart would repeat finished folds.
                ),
                worker_runtime_env={"env_vars": _KEEP_FREED_MEMORY},
            ),
        )
        try:
            with _polling_progress(progress_key, on_progress):
                trainer.fit()
        except TrainingFailedError as error:
            raise _explain(error) from error


def _train_on_worker(config: dict[str, Any]) -> None:
    require_visible(config["record"])
    written_at = -math.inf
    leads = ProcessGroup.current().leads

    # Not ray.train.report, which would stall the loop until Ray's next poll.
    def publish(*progress: object) -> None:
        nonlocal written_at
        if leads and time.monotonic() - written_at >= _PROGRESS_SECONDS:
            ray_patches.put_shared_value(config["progress"], json.dumps(progress))
            written_at = time.monotonic()

    threads = int(ray.get_runtime_context().get_assigned_resources()["CPU"])
    cross_validate(ray.get(config["jobs"]), get_device(), publish, threads)


@contextmanager
def _polling_progress(key: str, on_progress: OnProgress) -> Iterator[None]:
    stop = threading.Event()

    def poll() -> None:
        while not stop.wait(_PROGRESS_SECONDS):
            if progress := ray_patches.get_shared_value(key):
                on_progress(*json.loads(progress))

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        ray_patches.delete_shared_value(key)


def _explain(error: TrainingFailedError) -> Exception:
    causes = [*getattr(error, "worker_failures", {}).values(), error]
    for cause in causes:
        if isinstance(cause, UserError | OSError):
            return cause
        if isinstance(cause, torch.OutOfMemoryError):
            return UserError("The GPU is out of memory; give --set batch_size a lower value.")
    first_line = f"{type(causes[0]).__name__}: {causes[0]}".splitlines()[0]
    # When one worker is lost the others fail in many ways, so any other error may mean that.
    return LostWorkerError(
        f"Training failed ({first_line}). The details are in logs/driver.log under --out. "
        "Finished work is kept: run the same command to resume."
    )

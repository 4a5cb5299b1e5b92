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
from typing import Any

import ray
import torch
from pyarrow.fs import LocalFileSystem
from ray.experimental import internal_kv
from ray.train.torch import TorchConfig, get_device
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.exceptions import TrainingFailedError
from ray.train.v2.torch.torch_trainer import TorchTrainer

from ad_ray.distributed.capacity import WorkerResources
from ad_ray.distributed.private_backend import NoScaling, PrivateTorchConfig
from ad_ray.distributed.reservation import MOST_MINUTES_TO_WAIT
from ad_ray.errors import LostWorkerError, UserError
from ad_ray.storage import Location, require_visible
from ad_ray.training.cross_validation import Job, OnProgress, cross_validate
from ad_ray.training.process_group import ProcessGroup

_PROGRESS_SECONDS = 0.5
# Otherwise glibc returns each large tensor to the system, and a third of a step is page faults.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
}


class EmbeddableTrainer(TorchTrainer):
    def _register_sigint_handler(self, controller: Any) -> None:
        """Ray's handler would turn Ctrl-C into exit status 0, and stay installed afterwards."""

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        if not isinstance(self.backend_config, PrivateTorchConfig):
            return callbacks
        # The cleaner needs the API server, and a Ray that ends with the command needs no cleaning.
        return [c for c in callbacks if not isinstance(c, PlacementGroupCleanerCallback)]


class _LeanTrainer(EmbeddableTrainer):
    """For one machine, and no Ray data sets: each actor that is left out takes seconds to start."""

    def _initialize_and_run_controller(self, **arguments: Any) -> Any:
        callbacks = [c for c in arguments["callbacks"] if not isinstance(c, DatasetsCallback)]
        policy = NoScaling(arguments["scaling_policy"].scaling_config)
        arguments |= {"callbacks": callbacks, "scaling_policy": policy}
        return super()._initialize_and_run_controller(**arguments)


def train(
    jobs: Sequence[Job],
    record: Location,
    embedded: bool,
    resources: WorkerResources,
    on_progress: OnProgress,
) -> None:
    """Every worker must see the file `record`. Those on one node share the jobs' memory."""
    # Ray Train wants a folder, but keeps nothing of ours in it, so it need not be shared.
    with tempfile.TemporaryDirectory(prefix="ad-ray-fit-") as folder:
        progress_key = f"ad-ray-progress-{uuid.uuid4().hex}"
        private: Any = PrivateTorchConfig(meeting_file=Path(folder) / "meeting")
        trainer = (_LeanTrainer if embedded else EmbeddableTrainer)(
            _work,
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
            with _following(progress_key, on_progress):
                trainer.fit()
        except TrainingFailedError as error:
            raise _explain(error) from error


def _work(config: dict[str, Any]) -> None:
    require_visible(config["record"])
    written_at = -math.inf
    leads = ProcessGroup.current().leads

    # Not ray.train.report, which would stall the loop until Ray's next poll.
    def publish(*progress: object) -> None:
        nonlocal written_at
        if leads and time.monotonic() - written_at >= _PROGRESS_SECONDS:
            internal_kv._internal_kv_put(config["progress"], json.dumps(progress))
            written_at = time.monotonic()

    threads = int(ray.get_runtime_context().get_assigned_resources()["CPU"])
    cross_validate(ray.get(config["jobs"]), get_device(), publish, threads)


@contextmanager
def _following(key: str, on_progress: OnProgress) -> Iterator[None]:
    stop = threading.Event()

    def follow() -> None:
        while not stop.wait(_PROGRESS_SECONDS):
            if progress := internal_kv._internal_kv_get(key):
                on_progress(*json.loads(progress))

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        internal_kv._internal_kv_del(key)


def _explain(error: TrainingFailedError) -> Exception:
    causes = [*getattr(error, "worker_failures", {}).values(), error]
    for cause in causes:
        if isinstance(cause, UserError | OSError):
            return cause
        if isinstance(cause, torch.OutOfMemoryError):
            return UserError("The GPU is out of memory; give --set batch_size a lower value.")
    first_line = f"{type(causes[0]).__name__}: {causes[0]}".splitlines()[0]
    # A lost worker's colleagues fail in many ways, so any other failure may be one.
    return LostWorkerError(
        f"Training failed ({first_line}). The details are in logs/driver.log under --out. "
        "Finished work is kept: run the same command to resume."
    )

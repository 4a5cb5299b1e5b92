"""Run the cross-validation on Ray Train workers, all recipes and folds in one `fit()`."""

import json
import math
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
import torch
from pyarrow.fs import LocalFileSystem
from ray.train.torch import TorchConfig, get_device
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.config import RunConfig, ScalingConfig
from ray.train.v2.api.exceptions import TrainingFailedError
from ray.train.v2.torch.torch_trainer import TorchTrainer

from ad_ray.distributed.private_backend import PrivateTorchConfig
from ad_ray.distributed.runtime import Cluster
from ad_ray.errors import UserError
from ad_ray.storage import write_json
from ad_ray.training.cross_validation import Job, OnProgress, cross_validate
from ad_ray.training.team import Team

_PROGRESS_SECONDS = 0.5
# More threads than this do not speed up batches as small as the recipes'.
_MOST_CPUS_A_WORKER = 8
# Otherwise glibc returns each large tensor to the system, and a third of a step is page faults.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
}


class _Trainer(TorchTrainer):
    def _register_sigint_handler(self, controller: Any) -> None:
        """Ray's handler would turn Ctrl-C into exit status 0, and stay installed afterwards."""

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        if not isinstance(self.backend_config, PrivateTorchConfig):
            return callbacks
        # The cleaner needs the API server, and a Ray that ends with the command needs no cleaning.
        return [c for c in callbacks if not isinstance(c, PlacementGroupCleanerCallback)]


def choose_workers(cluster: Cluster, wanted: int | None) -> int:
    """By default a worker for each GPU, or one that uses the CPUs."""
    limit, unit = (cluster.gpus, "GPU") if cluster.gpus else (cluster.cpus, "CPU")
    # A cluster may still grow; this machine will not.
    if wanted and cluster.embedded and wanted > limit:
        raise UserError(f"--workers {wanted} needs a {unit} for each, but {cluster}.")
    return wanted or max(1, cluster.gpus)


def train(
    jobs: Sequence[Job], out: Path, cluster: Cluster, workers: int, on_progress: OnProgress
) -> None:
    """Workers on one node read the jobs' images and weights from the same memory."""
    cpus = max(1, min(cluster.cpus // workers, cluster.cpus_of_largest_node, _MOST_CPUS_A_WORKER))
    with tempfile.TemporaryDirectory(prefix=".fit-", dir=out) as folder:
        scratch = Path(folder)
        progress_file = scratch / "progress.json"
        private = PrivateTorchConfig(meeting_file=scratch / "meeting")
        trainer = _Trainer(
            _work,
            train_loop_config={"jobs": ray.put(jobs), "progress_file": progress_file},
            torch_config=private if cluster.embedded else TorchConfig(),
            scaling_config=ScalingConfig(
                num_workers=workers, use_gpu=cluster.gpus > 0, resources_per_worker={"CPU": cpus}
            ),
            # Ray Train checks that every worker sees this folder, which the checkpoints need.
            run_config=RunConfig(
                storage_path=folder,
                storage_filesystem=LocalFileSystem(),
                worker_runtime_env={"env_vars": _KEEP_FREED_MEMORY},
            ),
        )
        try:
            with _following(progress_file, on_progress):
                trainer.fit()
        except TrainingFailedError as error:
            raise _explain(error) from error


def _work(config: dict[str, Any]) -> None:
    torch.set_num_threads(int(ray.get_runtime_context().get_assigned_resources()["CPU"]))
    written_at = -math.inf
    leads = Team.current().leads

    # Through a file, because ray.train.report would stall the loop until Ray's next poll.
    def publish(*progress: object) -> None:
        nonlocal written_at
        if leads and time.monotonic() - written_at >= _PROGRESS_SECONDS:
            write_json(config["progress_file"], progress)
            written_at = time.monotonic()

    cross_validate(ray.get(config["jobs"]), get_device(), publish)


@contextmanager
def _following(progress_file: Path, on_progress: OnProgress) -> Iterator[None]:
    stop = threading.Event()

    def follow() -> None:
        while not stop.wait(_PROGRESS_SECONDS):
            if progress_file.exists():
                on_progress(*json.loads(progress_file.read_bytes()))

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _explain(error: TrainingFailedError) -> UserError:
    causes = [*getattr(error, "worker_failures", {}).values(), error]
    for cause in causes:
        if isinstance(cause, UserError):
            return cause
    first_line = f"{type(causes[0]).__name__}: {causes[0]}".splitlines()[0]
    return UserError(
        f"Training failed ({first_line}). The details are in logs/driver.log under --out. "
        "Finished work is kept: run the same command to resume."
    )

"""A process group for workers on one machine that opens no port to the network.

Ray Train's own set-up starts torch's TCP store, which listens on every interface and has no
authentication, even for a single worker. These workers meet in a file instead.

Ray Train's controller imports this module. It imports torch late, to spare that process seconds.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy


@dataclass
class PrivateTorchConfig(BackendConfig):
    meeting_file: Path = Path()
    backend: str | None = None  # The trainer fills it in.

    @property
    def train_func_context(self) -> Any:
        from ray.train.torch import TorchConfig

        return TorchConfig().train_func_context

    @property
    def backend_cls(self) -> type[Backend]:
        return _PrivateBackend


class NoScaling(FixedScalingPolicy):
    """Starts no actor to ask an autoscaler that one machine does not have."""

    def after_controller_start(self, train_run_context: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass


class _PrivateBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size = len(worker_group)
        if size > 1:
            start = worker_group.execute_single_async
            ray.get([start(rank, _join, backend_config, rank, size) for rank in range(size)])


def _join(config: PrivateTorchConfig, rank: int, size: int) -> None:
    from torch import distributed

    store = distributed.FileStore(str(config.meeting_file), size)
    distributed.init_process_group(config.backend, store=store, rank=rank, world_size=size)

"""A process group for workers on one machine that opens no port to the network.

Ray Train's own set-up starts torch's TCP store, which listens on every interface and has no
authentication, even for a single worker. These workers find each other through a file instead.

Ray Train's controller imports this module. It imports torch late, to spare that process seconds.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray.train.backend import Backend, BackendConfig

from ad_ray.distributed import ray_patches


@dataclass
class PrivateTorchConfig(BackendConfig):
    """Takes the place of `TorchConfig`. Several workers need a `rendezvous_file` that is new."""

    rendezvous_file: Path = Path()
    backend: str | None = None  # The trainer fills it in.

    @property
    def train_func_context(self) -> Any:
        from ray.train.torch import TorchConfig

        return TorchConfig().train_func_context

    @property
    def backend_cls(self) -> type[Backend]:
        return _PrivateBackend


class _PrivateBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size = len(worker_group)
        if size > 1:
            ray_patches.run_on_each_worker(worker_group, _join, size, backend_config)


def _join(rank: int, size: int, config: PrivateTorchConfig) -> None:
    from torch import distributed

    store = distributed.FileStore(str(config.rendezvous_file), size)
    distributed.init_process_group(config.backend, store=store, rank=rank, world_size=size)

"""What a cluster has, and the workers that a job gets from it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ad_ray.distributed import ray_patches

# More threads than this do not speed up batches as small as the recipes'.
_MAX_CPUS_PER_WORKER = 8


class Node(NamedTuple):
    cpus: int
    gpus: int
    memory: int = 0  # The bytes that Ray lets workers reserve.


class WorkerResources(NamedTuple):
    """How many workers train one model together, and the CPUs and GPUs of each."""

    workers: int
    cpus: int
    gpus: float

    @property
    def each(self) -> dict[str, float]:
        """One worker's resources, in the form that Ray takes."""
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def __str__(self) -> str:
        return _count(self.workers, "GPU worker" if self.gpus else "worker")


def _count(number: int, unit: str) -> str:
    return f"{number or 'no'} {unit}{'s' * (number > 1)}"


@dataclass(frozen=True)
class Cluster:
    """A snapshot of the running nodes. `embedded` says that this command started the Ray."""

    embedded: bool
    nodes: tuple[Node, ...]
    autoscaler: int = 0  # Its version, or 0 if nothing can add nodes.

    @classmethod
    def current(cls, embedded: bool) -> "Cluster":
        """Describe the cluster that this process is connected to."""
        import ray

        alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        nodes = tuple(
            Node(*(int(one.get(k, 0)) for k in ("CPU", "GPU", "memory"))) for one in alive
        )
        return cls(embedded, nodes, 0 if embedded else ray_patches.autoscaler_version())

    @property
    def can_grow(self) -> bool:
        return self.autoscaler > 0

    @property
    def cpus(self) -> int:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes)

    def without_gpus(self) -> "Cluster":
        return replace(self, nodes=tuple(node._replace(gpus=0) for node in self.nodes))

    def room_for(self, resources: WorkerResources) -> int:
        """Count how many such groups of workers fit on the running nodes at once."""
        return self._workers_that_fit(resources.cpus, resources.gpus) // resources.workers

    def _workers_that_fit(self, cpus: int, gpus: float) -> int:
        return sum(min(n.cpus // cpus, int(n.gpus / gpus) if gpus else n.cpus) for n in self.nodes)

    def with_spare_cpus(self, resources: WorkerResources) -> WorkerResources:
        """Give each worker as many CPUs as fit, up to the number that still speeds it up."""
        sizes = range(1, _MAX_CPUS_PER_WORKER + 1)
        fitting = [
            cpus
            for cpus in sizes
            if self._workers_that_fit(cpus, resources.gpus) >= resources.workers
        ]
        if self.can_grow and not resources.gpus:
            # Sums on a CPU depend on the thread count, so it must not depend on the nodes now up.
            fitting = [
                c for c in fitting if c * resources.workers <= max(n.cpus for n in self.nodes)
            ]
        return resources._replace(cpus=max(fitting, default=1))

    def __str__(self) -> str:
        place = "this machine" if self.embedded else "the cluster"
        return f"{place} has {_count(self.cpus, 'CPU')} and {_count(self.gpus, 'GPU')}"

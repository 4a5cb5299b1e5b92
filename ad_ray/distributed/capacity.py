"""What a cluster has, and the workers that a job gets from it."""

import json
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

# More threads than this do not speed up batches as small as the recipes'.
_MOST_CPUS_A_WORKER = 8


class Node(NamedTuple):
    cpus: int
    gpus: int


class WorkerResources(NamedTuple):
    """The workers of one training, and what each holds."""

    workers: int
    cpus: int
    gpus: float

    @property
    def each(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def __str__(self) -> str:
        return _count(self.workers, "GPU worker" if self.gpus else "worker")


def _count(number: int, unit: str) -> str:
    return f"{number or 'no'} {unit}{'s' * (number > 1)}"


@dataclass(frozen=True)
class Cluster:
    embedded: bool
    nodes: tuple[Node, ...]
    autoscaler: int = 0  # Its version.

    @classmethod
    def current(cls, embedded: bool) -> "Cluster":
        import ray

        alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        nodes = tuple(Node(int(one.get("CPU", 0)), int(one.get("GPU", 0))) for one in alive)
        return cls(embedded, nodes, 0 if embedded else _autoscaler_version())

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
        """How many of these crews fit on the nodes that are running."""
        return self._slots(resources.cpus, resources.gpus) // resources.workers

    def _slots(self, cpus: int, gpus: float) -> int:
        return sum(min(n.cpus // cpus, int(n.gpus / gpus) if gpus else n.cpus) for n in self.nodes)

    def with_spare_cpus(self, resources: WorkerResources) -> WorkerResources:
        """A CPU's sums depend on the threads, so those must not depend on how many nodes are up."""
        sizes = range(1, _MOST_CPUS_A_WORKER + 1)
        fitting = [cpus for cpus in sizes if self._slots(cpus, resources.gpus) >= resources.workers]
        if self.can_grow and not resources.gpus:
            fitting = [
                c for c in fitting if c * resources.workers <= max(n.cpus for n in self.nodes)
            ]
        return resources._replace(cpus=max(fitting, default=1))

    def __str__(self) -> str:
        place = "this machine" if self.embedded else "the cluster"
        return f"{place} has {_count(self.cpus, 'CPU')} and {_count(self.gpus, 'GPU')}"


def autoscaler_status() -> Any:
    from ray.autoscaler.v2.sdk import GetClusterStatusReply
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status(30))


def _autoscaler_version() -> int:
    """A cluster that was started by hand runs one too, which can only watch: that gives 0."""
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental.internal_kv import _internal_kv_get

    if is_autoscaler_v2(fetch_from_server=True):
        return 2 * any(
            n.instance_id for n in autoscaler_status().cluster_resource_state.node_states
        )
    report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report")
    return int(any(not kind.startswith("node_") for kind in (report or {}).get("active_nodes", ())))

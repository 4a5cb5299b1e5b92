"""How many actors prepare scans, on clusters that are only described."""

import pytest

from ad_ray.distributed.actor_pool import PoolSize, size_pool
from ad_ray.distributed.capacity import Cluster, Node

GB = 10**9
HEAD = Node(cpus=0, gpus=0, memory=64 * GB)


@pytest.mark.parametrize(
    ("nodes", "actors_a_gpu", "expected"),
    [
        ([Node(8, 0, 32 * GB)], 0, PoolSize(8, 8, 0, 0)),
        ([Node(64, 0, 200 * GB)], 0, PoolSize(40, 40, 0, 0)),
        ([Node(16, 0, 7 * GB)], 0, PoolSize(3, 3, 0, 2 * GB)),
        ([HEAD, Node(4, 0, GB)], 0, PoolSize(1, 1, 0, GB)),
        ([Node(4, 0, 32 * GB), Node(4, 0, 5 * GB)], 0, PoolSize(6, 6, 0, 2 * GB)),
        ([Node(4, 0, 32 * GB), Node(16, 2, 64 * GB)], 6, PoolSize(12, 12, 0.1666, 0)),
    ],
    ids=["cores", "scans", "memory", "too little for one", "unequal nodes", "GPUs"],
)
def test_the_scarcest_resource_limits_the_pool(nodes, actors_a_gpu, expected):
    assert size_pool(Cluster(False, tuple(nodes)), 40, 2 * GB, actors_a_gpu) == expected


@pytest.mark.parametrize(("scans", "most"), [(3, 1), (400, 100)])
def test_an_autoscaler_is_asked_for_more_only_if_there_is_work_for_it(scans, most):
    cluster = Cluster(False, (HEAD, Node(1, 0, 8 * GB)), autoscaler=2)
    assert size_pool(cluster, scans, 2 * GB, 0) == PoolSize(1, most, 0, 0)

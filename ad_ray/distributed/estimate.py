"""Estimate training time on a worker, since the driver may be on another kind of machine."""

from collections.abc import Sequence

import ray
import torch

from ad_ray.distributed.capacity import WorkerResources
from ad_ray.training.duration import Workload, estimate_seconds


def estimate_on(resources: WorkerResources, workloads: Sequence[Workload]) -> list[float]:
    """Estimate the seconds that each workload takes, if the workers share it perfectly."""
    task = ray.remote(num_cpus=resources.cpus, num_gpus=resources.gpus, max_calls=1)(_estimate)
    return [seconds / resources.workers for seconds in ray.get(task.remote(resources, workloads))]


def _estimate(resources: WorkerResources, workloads: Sequence[Workload]) -> list[float]:
    torch.set_num_threads(resources.cpus)
    return estimate_seconds(workloads, torch.device("cuda" if resources.gpus else "cpu"))

"""Times training on one of the workers that will do it, since the driver may be another machine."""

from collections.abc import Sequence

import ray
import torch

from ad_ray.distributed.capacity import Crew
from ad_ray.training.duration import Workload, estimate_seconds


def estimate_on(crew: Crew, workloads: Sequence[Workload]) -> list[float]:
    """Seconds for each, if the workers share the work perfectly."""
    task = ray.remote(num_cpus=crew.cpus, num_gpus=crew.gpus, max_calls=1)(_estimate)
    return [seconds / crew.workers for seconds in ray.get(task.remote(crew, workloads))]


def _estimate(crew: Crew, workloads: Sequence[Workload]) -> list[float]:
    torch.set_num_threads(crew.cpus)
    return estimate_seconds(workloads, torch.device("cuda" if crew.gpus else "cpu"))

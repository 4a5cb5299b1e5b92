"""Start or join Ray, and reserve the workers that will train."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ad_ray.distributed.capacity import Cluster, WorkerResources
from ad_ray.distributed.runtime import ray_session
from ad_ray.progress.reporter import Reporter
from ad_ray.runs.inputs import Inputs
from ad_ray.runs.run_folder import RunFolder


@dataclass(frozen=True)
class Workers:
    """A running Ray, and the share of it that training may use."""

    cluster: Cluster
    resources: WorkerResources


@contextmanager
def start_workers(
    inputs: Inputs, folder: RunFolder, count: int | None, gpu: bool | None, reporter: Reporter
) -> Iterator[Workers]:
    """Keep Ray running for the block, with workers that can see the scans and the run folder.

    Where `count` or `gpu` is None, it is chosen to fit the cluster.
    """
    with ray_session(inputs.paths.address, folder.path / "logs") as cluster:
        from ad_ray.distributed.reservation import reserve_workers

        must_see = [inputs.source.root, folder.record]
        resources = reserve_workers(cluster, count, gpu, must_see, reporter.say)
        yield Workers(Cluster.current(cluster.embedded), resources)

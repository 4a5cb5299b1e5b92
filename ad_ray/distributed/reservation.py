"""Before work starts: the cluster has supplied the workers, and they can reach the files."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ad_ray.distributed.capacity import Cluster, WorkerResources, autoscaler_status
from ad_ray.errors import StorageError, UserError
from ad_ray.storage import Location, require_visible
from ad_ray.training.gpus import missing_kernels

MOST_MINUTES_TO_WAIT = 30
_QUIET_SECONDS = 15
_SECONDS_TO_BELIEVE_A_REFUSAL = 4

Say = Callable[[str], None]


def reserve_workers(
    cluster: Cluster, workers: int | None, gpu: bool | None, needed: Sequence[Location], say: Say
) -> WorkerResources:
    """By default on GPUs, if there are or can be any: a worker for each that is running."""
    gpu = unless_too_old(cluster, gpu, say)
    # Only the second autoscaler says when it cannot start a GPU.
    if gpu is None and (cluster.gpus or cluster.autoscaler != 2):
        gpu = cluster.gpus > 0
    for gpus in (1, 0) if gpu is None else (int(gpu),):
        resources = WorkerResources(workers or max(1, cluster.gpus * gpus), 1, gpus)
        if _is_supplied(cluster, resources, needed, say, _SECONDS_TO_BELIEVE_A_REFUSAL):
            return Cluster.current(cluster.embedded).with_spare_cpus(resources)
    limit = "its autoscaler cannot add enough" if cluster.can_grow else "it does not autoscale"
    advice = (
        "Ask for fewer --workers" if resources.workers > 1 else "Leave out --gpu" if gpu else ""
    )
    raise UserError(
        f"Training on {resources} needs a {'GPU and a ' * gpus}CPU for each, but {cluster}"
        f"{f', and {limit}' * (not cluster.embedded)}. "
        + (f"{advice}, or use a larger cluster." if advice else "Add a worker node.")
    )


def unless_too_old(cluster: Cluster, gpu: bool | None, say: Say) -> bool | None:
    """The choice of `gpu`, or False where this machine's own GPU cannot be used."""
    if gpu is False or not (cluster.embedded and cluster.gpus and (problem := missing_kernels())):
        return gpu
    if gpu:
        raise UserError(problem)
    say(f"{problem} Going on with the CPU.")
    return False


def replace_lost(embedded: bool, resources: WorkerResources, say: Say) -> None:
    """A lost node counts against the autoscaler's limit for a while, so no refusal is believed."""
    if not _is_supplied(cluster := Cluster.current(embedded), resources, [], say, math.inf):
        raise too_small(cluster, resources)


def too_small(cluster: Cluster, resources: WorkerResources) -> UserError:
    return UserError(
        f"A node was lost, and {cluster}: too little for {resources}. Finished work is kept: "
        "add a node, and run the same command."
    )


def not_supplied(resources: WorkerResources) -> UserError:
    return UserError(
        f"The cluster did not supply {resources} in {MOST_MINUTES_TO_WAIT} minutes: it is busy, "
        "or its provider has no machines. Finished work is kept: run the same command to try again."
    )


def _is_supplied(
    cluster: Cluster,
    resources: WorkerResources,
    needed: Sequence[Location],
    say: Say,
    patience: float,
) -> bool:
    if not (cluster.can_grow or cluster.room_for(resources)):
        return False
    if cluster.embedded:
        return True
    group = ray.util.placement_group([resources.each] * resources.workers)
    try:
        if not _wait_for(group, resources, say, patience):
            return False
        # Any node with a CPU may be given work.
        look = ray.remote(num_cpus=0)(_problem_with)
        nodes = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
        places = [NodeAffinitySchedulingStrategy(node, soft=True) for node in nodes if needed]
        problems = ray.get([look.options(scheduling_strategy=p).remote(needed) for p in places])
    finally:
        ray.util.remove_placement_group(group)
    if problem := next(filter(None, problems), None):
        raise StorageError(problem)
    return True


def _wait_for(group: Any, resources: WorkerResources, say: Say, patience: float) -> bool:
    began = possible_at = time.monotonic()
    has_spoken = False
    while not group.wait(0.5):
        now = time.monotonic()
        if not _seems_impossible(group, resources):
            possible_at = now
        elif now - possible_at > patience:
            return False
        if now - began > 60 * MOST_MINUTES_TO_WAIT:
            raise not_supplied(resources)
        if now - began > _QUIET_SECONDS and not has_spoken:
            say(f"Waiting for the cluster to supply {resources}; `ray status` shows how that goes.")
            has_spoken = True
    return True


def _seems_impossible(group: Any, resources: WorkerResources) -> bool:
    """Ray publishes no autoscaler's limits, only the requests that it cannot meet just now."""
    refused = autoscaler_status().autoscaling_state.infeasible_gang_resource_requests
    unit = "GPU" if resources.gpus else "CPU"
    is_busy = ray.available_resources().get(unit, 0) < ray.cluster_resources().get(unit, 0)
    may_free_up = is_busy or Cluster.current(embedded=False).room_for(resources)
    return any(group.id.hex() in request.details for request in refused) and not may_free_up


def _problem_with(needed: Sequence[Location]) -> str:
    try:
        require_visible(*needed)
    except (UserError, OSError) as error:
        return str(error)
    return ""

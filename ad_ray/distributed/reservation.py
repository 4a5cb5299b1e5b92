"""Before work starts, wait for the cluster to supply workers, and check that they see the files."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ad_ray.distributed import ray_patches
from ad_ray.distributed.capacity import Cluster, WorkerResources
from ad_ray.errors import StorageError, UserError
from ad_ray.storage import Location, require_visible

MOST_MINUTES_TO_WAIT = 30
_QUIET_SECONDS = 15  # After this long, the user is told what we are waiting for.
_REFUSAL_GRACE_SECONDS = 4  # The autoscaler's refusal is final once it has lasted this long.

Say = Callable[[str], None]


def reserve_workers(
    cluster: Cluster,
    workers: int | None,
    gpu: bool | None,
    needed: Sequence[Location],
    say: Say,
    task: str = "Training",
) -> WorkerResources:
    """Choose the workers for training, and wait until the cluster has room for them.

    Args:
        cluster: The cluster as it is now.
        workers: How many. By default one for each running GPU, and at least one.
        gpu: Whether they use GPUs. By default they do if the cluster has one or can start one.
        needed: Files and folders that every node must be able to see.
        say: Shows a message to the user.
        task: What they are for, as the start of a message.

    Raises:
        UserError: The cluster cannot supply the workers, or a node cannot see a needed path.
    """
    gpu = unless_too_old(cluster, gpu, say)
    # Only version 2 of the autoscaler says when it cannot start a GPU.
    if gpu is None and (cluster.gpus or cluster.autoscaler != 2):
        gpu = cluster.gpus > 0
    for gpus in (1, 0) if gpu is None else (int(gpu),):
        resources = WorkerResources(workers or max(1, cluster.gpus * gpus), 1, gpus)
        if _is_supplied(cluster, resources, needed, say, _REFUSAL_GRACE_SECONDS):
            return Cluster.current(cluster.embedded).with_spare_cpus(resources)
    limit = "its autoscaler cannot add enough" if cluster.can_grow else "it does not autoscale"
    advice = (
        "Ask for fewer --workers" if resources.workers > 1 else "Leave out --gpu" if gpu else ""
    )
    raise UserError(
        f"{task} on {resources} needs a {'GPU and a ' * gpus}CPU for each, but {cluster}"
        f"{f', and {limit}' * (not cluster.embedded)}. "
        + (f"{advice}, or use a larger cluster." if advice else "Add a worker node.")
    )


def unless_too_old(cluster: Cluster, gpu: bool | None, say: Say) -> bool | None:
    """Return `gpu`, or False if PyTorch has no kernels for this machine's own GPU.

    In that case it tells the user why, or raises UserError if they asked for the GPU.
    """
    if gpu is False or not (cluster.embedded and cluster.gpus):
        return gpu
    # Only now: each node imports this file to check its paths, and torch would take seconds.
    from ad_ray.training.gpus import is_usable

    return gpu if is_usable(bool(gpu), say) else False


def replace_lost(embedded: bool, resources: WorkerResources, say: Say) -> None:
    """After a node was lost, wait until there is room for the workers again, or raise UserError."""
    # A lost node counts against the autoscaler's limit for a while, so no refusal is final.
    if not _is_supplied(cluster := Cluster.current(embedded), resources, [], say, math.inf):
        raise too_small(cluster, resources)


def too_small(cluster: Cluster, resources: WorkerResources) -> UserError:
    """Make the error for a cluster that lost a node and can no longer hold the workers."""
    return UserError(
        f"A node was lost, and {cluster}: too little for {resources}. Finished work is kept: "
        "add a node, and run the same command."
    )


def not_supplied(resources: WorkerResources) -> UserError:
    """Make the error for workers that did not start in time."""
    return UserError(
        f"The cluster did not supply {resources} in {MOST_MINUTES_TO_WAIT} minutes: it is busy, "
        "or its provider has no machines. Finished work is kept: run the same command to try again."
    )


def _is_supplied(
    cluster: Cluster,
    resources: WorkerResources,
    needed: Sequence[Location],
    say: Say,
    grace_seconds: float,
) -> bool:
    if not (cluster.can_grow or cluster.room_for(resources)):
        return False
    if cluster.embedded:
        return True
    group = ray.util.placement_group([resources.each] * resources.workers)
    try:
        if not _wait_for(group, resources, say, grace_seconds):
            return False
        # Any node with a CPU may be given work.
        check = ray.remote(num_cpus=0)(_visibility_problem)
        nodes = [n["NodeID"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
        places = [NodeAffinitySchedulingStrategy(node, soft=True) for node in nodes if needed]
        problems = ray.get([check.options(scheduling_strategy=p).remote(needed) for p in places])
    finally:
        ray.util.remove_placement_group(group)
    if problem := next(filter(None, problems), None):
        raise StorageError(problem)
    return True


def _wait_for(group: Any, resources: WorkerResources, say: Say, grace_seconds: float) -> bool:
    began = possible_at = time.monotonic()
    has_told_user = False
    while not group.wait(0.5):
        now = time.monotonic()
        if not _seems_impossible(group, resources):
            possible_at = now
        elif now - possible_at > grace_seconds:
            return False
        if now - began > 60 * MOST_MINUTES_TO_WAIT:
            raise not_supplied(resources)
        if now - began > _QUIET_SECONDS and not has_told_user:
            say(f"Waiting for the cluster to supply {resources}; `ray status` shows how that goes.")
            has_told_user = True
    return True


def _seems_impossible(group: Any, resources: WorkerResources) -> bool:
    """Ray publishes no autoscaler's limits, only the requests that it cannot meet just now."""
    is_refused = ray_patches.autoscaler_refuses(group.id.hex())
    unit = "GPU" if resources.gpus else "CPU"
    is_busy = ray.available_resources().get(unit, 0) < ray.cluster_resources().get(unit, 0)
    may_free_up = is_busy or Cluster.current(embedded=False).room_for(resources)
    return is_refused and not may_free_up


def _visibility_problem(needed: Sequence[Location]) -> str:
    try:
        require_visible(*needed)
    except (UserError, OSError) as error:
        return str(error)
    return ""

"""Work through many items on a pool of Ray Data actors, which outlives any item or node."""

import gc
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import joblib
import ray
from ray import data

from ad_ray.distributed import ray_patches
from ad_ray.distributed.capacity import Cluster, WorkerResources
from ad_ray.distributed.reservation import not_supplied
from ad_ray.errors import StorageError

# Takes an item and a torch device. Text is the reason why there is no result.
Work = Callable[[Any, str], bytes | str]

_STARTS_AMONG_OTHERS = 2  # One may be lost with a node, or to another actor's use of memory.
# A cluster does not tell the size of its GPUs. Clouds' smallest, at 16 GB, hold this many.
_ACTORS_A_GPU = 4
_LEAST_ITEMS_AN_ADDED_ACTOR = 4  # Fewer would be done before a new node had started.


class PoolSize(NamedTuple):
    """How many actors start and how many there may be, and what each reserves besides a CPU."""

    initial: int
    most: int
    gpus: float
    memory: int


def size_pool(cluster: Cluster, items: int, bytes_each: int, actors_a_gpu: int) -> PoolSize:
    """Fit actors to the cluster's CPUs, memory and GPUs. With `actors_a_gpu` 0 they use no GPU."""
    nodes = [n for n in cluster.nodes if n.cpus and (n.gpus or not actors_a_gpu)]
    rooms = [min(n.cpus, n.gpus * actors_a_gpu or n.cpus) for n in nodes]
    # An actor that no node has room for would never start, so it gets the largest to itself.
    memory = max(1, min(bytes_each, max((n.memory for n in nodes), default=0)))
    room = sum(min(count, n.memory // memory) for n, count in zip(nodes, rooms, strict=True))
    if cluster.embedded:  # Ray counts the cores that taskset or a batch system withholds.
        room = min(room, joblib.cpu_count())
    initial = max(1, min(items, room))
    most = max(initial, items // _LEAST_ITEMS_AN_ADDED_ACTOR) if cluster.can_grow else initial
    # Ray counts in ten-thousandths, and a share rounded up would leave the last actor no room.
    gpus = math.floor(10_000 / actors_a_gpu) / 10_000 if actors_a_gpu else 0
    # Reserved only where it is the limit: an autoscaler adds no node whose memory it is not told.
    is_short = any(n.memory < count * bytes_each for n, count in zip(nodes, rooms, strict=True))
    return PoolSize(initial, most, gpus, memory if is_short else 0)


def actors_a_gpu(cluster: Cluster, bytes_each: int) -> int:
    """Count the actors that may share one GPU, if each needs this much of its memory."""
    if not cluster.embedded:
        return _ACTORS_A_GPU
    import torch

    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    fitting = min(card.total_memory for card in cards) // bytes_each
    return max(1, min(fitting, math.ceil(cluster.cpus / cluster.gpus)))


def map_on_actors(
    work: Work, items: Sequence[Any], size: PoolSize
) -> Iterator[tuple[int, bytes | str | None]]:
    """Yield each item's position and what `work` returned for it, in the order they finish.

    An item that keeps ending its actor or exhausting memory is tried once more after the others,
    alone. If that fails too, its result is None. A StorageError in `work` is raised here.
    """
    postponed = []
    for position, result in _run_pool(work, dict(enumerate(items)), size, _STARTS_AMONG_OTHERS):
        if result is None:
            postponed.append(position)
        else:
            yield position, result
    if postponed:
        alone = size._replace(initial=1, most=1)
        yield from _run_pool(work, {n: items[n] for n in postponed}, alone, 1)


class _Actor:
    """Ray restarts an actor that dies and repeats its item, for ever. So this counts the starts."""

    def __init__(self, work: Work, items: list[Any], device: str, key: str, starts: int) -> None:
        self._work, self._device, self._key, self._most_starts = work, device, key, starts
        self._items = ray.get(items[0])

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        key, outcome = f"{self._key}-{row['item']}", {"kind": "lost", "content": b""}
        if (starts := int(ray_patches.get_shared_value(key) or 0)) < self._most_starts:
            ray_patches.put_shared_value(key, str(starts + 1))
            outcome = self._attempt(self._items[row["item"]]) or outcome
        ray_patches.delete_shared_value(key)
        return row | outcome

    def _attempt(self, item: Any) -> dict[str, Any] | None:
        try:
            result = self._work(item, self._device)
        except MemoryError:
            return None
        except StorageError as error:  # Ray Data would wrap it in a traceback of its own.
            return {"kind": "error", "content": str(error).encode()}
        if isinstance(result, str):
            return {"kind": "reason", "content": result.encode(errors="replace")}
        return {"kind": "result", "content": result}


def _run_pool(
    work: Work, items: dict[int, Any], size: PoolSize, starts: int
) -> Iterator[tuple[int, bytes | str | None]]:
    context = data.DataContext.get_current()
    context.enable_progress_bars = False
    context.max_consecutive_actor_init_deaths = 3  # A node can be lost while its actors start.
    device, key = "cuda" if size.gpus else "cpu", f"ad-ray-starts-{uuid.uuid4().hex}"
    # Not data.range, whose tasks would need a CPU that the actors hold.
    rows = data.from_items(list(items), override_num_blocks=len(items)).map(
        _Actor,
        fn_constructor_args=(work, [ray.put(items)], device, key, starts),
        compute=data.ActorPoolStrategy(
            min_size=1,
            initial_size=size.initial,
            max_size=size.most,
            # A pool grows only if items queue at its actors, which otherwise just delays the last.
            max_tasks_in_flight_per_actor=2 if size.most > size.initial else 1,
        ),
        num_cpus=1,
        num_gpus=size.gpus,
        memory=size.memory,  # Even 0, or else Ray Data reserves some by itself.
    )
    try:
        yield from _results(rows)
    except ray_patches.no_progress_error() as error:
        raise not_supplied(WorkerResources(1, 1, size.gpus)) from error
    finally:
        del rows
        gc.collect()  # An actor keeps its CPU for as long as anything refers to it.


def _results(rows: data.Dataset) -> Iterator[tuple[int, bytes | str | None]]:
    for batch in rows.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for row in batch.to_pylist():  # type: ignore[union-attr]
            match row["kind"]:
                case "error":
                    raise StorageError(row["content"].decode())
                case "reason":
                    yield row["item"], row["content"].decode()
                case kind:
                    yield row["item"], row["content"] if kind == "result" else None

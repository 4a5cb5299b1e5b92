"""Take T1 scans through the preparation chain, by way of the cache."""

import math
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import cv2
from threadpoolctl import threadpool_limits

from ad_ray.data.inventory import StoredScan, load_scan
from ad_ray.data.limits import MAX_VOXELS
from ad_ray.data.scans import VolumeScan, is_volume
from ad_ray.distributed.callers_ray import is_connected
from ad_ray.distributed.runtime import current_cluster
from ad_ray.errors import BadImageError, StorageError, UserError
from ad_ray.preprocessing.cache import Cache
from ad_ray.preprocessing.steps import PIXELS_VERSION
from ad_ray.progress.reporter import Reporter
from ad_ray.storage import Location, require_visible

if TYPE_CHECKING:
    from ad_ray.preprocessing.t1.prepared import PreparedScan

_IDLE_WORKER_BYTES = 2**29  # Python, Ray and torch, before any scan.
_CRASHED = "preparing it crashed the worker or ran out of memory, also when it was tried alone"


class PreparedCache(Cache):
    """Entries about a scan's content. A new version of the chain finds none of the old ones."""

    def _key(self, kind: str, scan: StoredScan) -> str:
        return f"{kind} {_versions()} {scan.digest}"

    def holds(self, scan: StoredScan) -> bool:
        """Tell whether the prepared scan is there, without checking it for damage."""
        return self._path(self._key("prepared", scan)).is_file()

    def read(self, scan: StoredScan, kind: str = "prepared") -> bytes | None:
        """Return the entry of this kind, or None if it is missing or damaged."""
        content = self._get(self._key(kind, scan))
        return None if content is None else bytes(content)

    def write(self, scan: StoredScan, content: bytes, kind: str = "prepared") -> None:
        """Store an entry of this kind."""
        self._put(self._key(kind, scan), content)


def needs_ray(scans: Sequence[StoredScan], cache_folder: Location) -> bool:
    """Tell whether to start Ray for these scans: there are several, and the cache lacks some.

    Even the one that is missing among many needs an actor, since it may have crashed its last one.
    """
    readable = {scan.digest: scan for scan in scans if not scan.problem}
    return len(readable) > 1 and not all(map(PreparedCache(cache_folder).holds, readable.values()))


def prepare_scans(
    root: Location,
    scans: Sequence[StoredScan],
    cache_folder: Location,
    reporter: Reporter,
    gpu: bool | None = None,
) -> Generator[tuple[StoredScan, "PreparedScan | str"]]:
    """Yield each scan with its prepared form, or with the reason why it has none, in no set order.

    Scans that the cache lacks are prepared on Ray Data actors if Ray is running, and otherwise in
    this process. Only this process writes the cache. Failures are not cached.
    """
    from ad_ray.preprocessing.t1.prepared import PreparedScan

    cache, copies = PreparedCache(cache_folder), defaultdict(list)
    for scan in scans:
        if scan.problem:  # Its digest is that of no bytes.
            yield scan, scan.problem
        else:
            copies[scan.digest].append(scan)
    if not copies:
        return

    def results() -> Iterator[tuple[StoredScan, bytes | str]]:
        missing = []
        for scan, *_ in copies.values():
            if (content := cache.read(scan)) is None:
                missing.append(scan)
            else:
                yield scan, content
        prepare = _on_actors if is_connected() else _in_this_process
        for scan, result in prepare(root, missing, reporter, gpu) if missing else ():
            if isinstance(result, bytes):
                cache.write(scan, result)
            yield scan, result

    with reporter.progress(f"Preparing {len(scans):,} scan{'s' * (len(scans) > 1)}") as advance:
        for done, (scan, result) in enumerate(results(), start=1):
            prepared = result if isinstance(result, str) else PreparedScan.from_bytes(result)
            yield from ((copy, prepared) for copy in copies[scan.digest])
            advance(done / len(copies))


def _versions() -> tuple[int, int]:
    from ad_ray.preprocessing.t1.chain import CHAIN_VERSION

    return PIXELS_VERSION, CHAIN_VERSION


def _in_this_process(
    root: Location, scans: Sequence[StoredScan], reporter: Reporter, gpu: bool | None
) -> Iterator[tuple[StoredScan, bytes | str]]:
    device = own_device(gpu, reporter)
    for scan in scans:
        try:
            yield scan, _prepare(root, scan, device)
        except MemoryError:
            yield scan, "preparing it ran out of memory"


def own_device(gpu: bool | None, reporter: Reporter) -> str:
    """Choose where this process prepares scans: on a GPU if it has one, unless `gpu` is False."""
    import torch

    from ad_ray.training.gpus import is_usable

    if gpu and not torch.cuda.is_available():
        raise UserError("This machine has no GPU that PyTorch can use. Leave out --gpu.")
    wanted = gpu is not False and torch.cuda.is_available()
    return "cuda" if wanted and is_usable(bool(gpu), reporter.say) else "cpu"


def _on_actors(
    root: Location, scans: Sequence[StoredScan], reporter: Reporter, gpu: bool | None
) -> Iterator[tuple[StoredScan, bytes | str]]:
    from ad_ray.distributed.actor_pool import actors_a_gpu, map_on_actors, size_pool
    from ad_ray.distributed.reservation import reserve_workers
    from ad_ray.preprocessing.t1.chain import memory_needed

    first = reserve_workers(current_cluster(), 1, gpu, [root], reporter.say, "Preparing scans")
    cluster = current_cluster()  # An autoscaler may have added that worker's node.
    memory = _IDLE_WORKER_BYTES + max(memory_needed(_shape(scan)) for scan in scans)
    sharing = actors_a_gpu(cluster, memory) if first.gpus else 0
    size = size_pool(cluster, len(scans), memory, sharing)
    work = partial(_prepare_on_worker, root, _versions())
    for position, result in map_on_actors(work, scans, size):
        yield scans[position], _CRASHED if result is None else result


def _shape(scan: StoredScan) -> tuple[int, ...]:
    """Of the whole volume. One that declares too many voxels is refused before it takes memory."""
    shape = scan.shape if is_volume(scan.shape) else (*scan.shape, len(scan.files))
    sides = (*(side for side in shape if side > 1), 1, 1, 1)[:3]
    return sides if math.prod(sides) <= MAX_VOXELS else (1, 1, 1)


def _prepare_on_worker(
    root: Location, drivers_versions: tuple[int, int], scan: StoredScan, device: str
) -> bytes | str:
    import torch

    if drivers_versions != _versions():  # The driver would cache these results as its own.
        raise StorageError("A worker's node has another release of ad-ray; install one on all.")
    require_visible(root)  # This node may have joined after the first check.
    # Ray already runs an actor on each core.
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        return _prepare(root, scan, device)


def _prepare(root: Location, scan: StoredScan, device: str) -> bytes | str:
    import torch

    from ad_ray.preprocessing.t1.chain import prepare_t1

    try:
        if not isinstance(volume := load_scan(root, scan), VolumeScan):
            return "the file is a picture, and not a volume"
        return prepare_t1(volume, device).to_bytes()
    except BadImageError as error:
        return str(error)
    except torch.OutOfMemoryError:  # Only a GPU raises it.
        return _prepare(root, scan, "cpu")
    except (MemoryError, StorageError):
        raise
    except Exception as error:  # A scan that the chain did not foresee must not stop the others.
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        return f"preparing it failed ({cause})"

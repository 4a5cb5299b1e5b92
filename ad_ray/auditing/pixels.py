"""A source's preprocessed pixels, by way of the cache."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from ad_ray.data.source import Source
from ad_ray.distributed.runtime import is_embedded, ray_session
from ad_ray.errors import UserError, name_some
from ad_ray.preprocessing.cache import Cache, Shard, ShardResult, make_shards, preprocess_shard
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.schema import Preprocessing
from ad_ray.storage import Location

# This much is decoded in a few seconds, which is what Ray Data takes to start.
_MOST_BYTES_WITHOUT_RAY = 48 * 2**20
_THREADS = 2  # More would only wait for each other's Python.


def _is_small(shards: Sequence[Shard]) -> bool:
    size = sum(scan.size for shard in shards for scan in shard.scans)
    return size <= _MOST_BYTES_WITHOUT_RAY and all(isinstance(s.root, Path) for s in shards)


@contextmanager
def decoders(
    source: Source, address: str | None, logs: Location, reporter: Reporter
) -> Iterator[None]:
    """Start Ray for a command that only decodes, unless the data is too small to repay it."""
    if is_embedded(address) and all(_is_small(make_shards(s)) for s in (source, source.of_copies)):
        yield
        return
    with ray_session(address, logs) as cluster:
        from ad_ray.distributed.reservation import reserve_workers

        reserve_workers(cluster, 1, False, [source.root], reporter.say)
        yield


def decode_into_cache(
    source: Source, cache: Cache, settings: Sequence[Preprocessing], reporter: Reporter
) -> None:
    """Preprocess whatever the cache lacks for these settings, and refuse unusable scans.

    Only the driver writes the cache, so workers need to see the data but not the cache. Volumes
    that need the chain are left to `prepare_into_cache`.
    """
    settings = list(dict.fromkeys(settings))
    shards = [shard for shard in make_shards(source, cache.chain) if not shard.chain]
    missing = [s for s in shards if not all(cache.has(s, one) for one in settings)]
    if not missing:
        return
    problems = []
    with reporter.progress(f"Decoding {len(source.images):,} images") as advance:
        for done, (shard, result) in enumerate(_preprocess(missing, settings), start=1):
            problems += result.problems
            if not result.problems:
                for setting, pixels in zip(settings, result.pixels, strict=True):
                    cache.put(shard, setting, pixels)
            advance(done / len(missing))
    if problems:
        listing = name_some(sorted(problems), 5, separator="\n  ")
        raise UserError(f"Replace or remove what cannot be used as a scan:\n  {listing}")


def _preprocess(
    shards: Sequence[Shard], settings: Sequence[Preprocessing]
) -> Iterator[tuple[Shard, ShardResult]]:
    if _is_small(shards):
        with ThreadPoolExecutor(_THREADS) as pool:
            results = pool.map(partial(preprocess_shard, settings=settings), shards)
            yield from zip(shards, results, strict=True)
    else:
        from ad_ray.distributed.data import preprocess_shards

        yield from preprocess_shards(shards, settings)


def cached_pixels(source: Source, cache: Cache, settings: Preprocessing) -> np.ndarray:
    """Read the inputs for `source.images` from the cache, as uint8 (images, height, width)."""
    return cache.tensor(make_shards(source, cache.chain), settings, source.images["digest"])

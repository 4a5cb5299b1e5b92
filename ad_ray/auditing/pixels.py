"""A source's preprocessed pixels, by way of the cache."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ad_ray.data.inventory import load_scan
from ad_ray.data.source import Source
from ad_ray.distributed.runtime import is_embedded, ray_session
from ad_ray.errors import BadImageError, UserError, name_some
from ad_ray.preprocessing.cache import Cache, Shard, ShardResult, make_shards, preprocess_shard
from ad_ray.preprocessing.slicing import apply_views
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.schema import AXIAL, Preprocessing
from ad_ray.storage import Location

# This much is decoded in a few seconds, which is what Ray Data takes to start.
_MOST_BYTES_WITHOUT_RAY = 48 * 2**20
_SAMPLED_SLICES = 16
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

    Only the driver writes the cache, so workers need to see the data but not the cache.
    """
    settings = list(dict.fromkeys(settings))
    missing = [s for s in make_shards(source) if not all(cache.has(s, one) for one in settings)]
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
    return cache.tensor(make_shards(source), settings, source.images["digest"])


def sample_originals(source: Source, images: pd.DataFrame) -> list[np.ndarray]:
    """Read a few of these images at full size. Each may cost the decoding of a volume."""
    sample = images.sample(min(len(images), _SAMPLED_SLICES), random_state=0)
    return read_slices(source, sample)


def read_slices(source: Source, rows: pd.DataFrame) -> list[np.ndarray]:
    """Read the axial slice, at full size, of each of these rows of the table of images."""
    slices = {}
    for path in set(rows["path"]):
        try:
            slices[path] = apply_views(load_scan(source.root, source.scans[path]), [AXIAL])[AXIAL]
        except BadImageError as error:
            raise UserError(f"{source.root / path}: {error}.") from error
    return [slices[p][max(0, n)] for p, n in zip(rows["path"], rows["slice"], strict=True)]

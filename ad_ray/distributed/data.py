"""Decode and preprocess shards with Ray Data."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import ray

from ad_ray.data.cache import Cache, Shard, preprocess_shard
from ad_ray.errors import StorageError, UserError, name_some
from ad_ray.recipes.schema import Preprocessing
from ad_ray.storage import require_visible


def fill_cache(
    cache: Cache,
    shards: Sequence[Shard],
    settings: Sequence[Preprocessing],
    on_progress: Callable[[float], None],
) -> None:
    """Only the driver writes the cache, so workers need to see the data but not the cache."""
    missing = [shard for shard in shards if not all(cache.has(shard, s) for s in settings)]
    if not missing:
        return
    shard_refs = [ray.put(shard) for shard in missing]

    def preprocess_row(row: dict[str, Any]) -> dict[str, Any]:
        cv2.setNumThreads(1)  # Ray already runs a task on each core.
        try:
            shard = ray.get(shard_refs[row["id"]])
            require_visible(shard.files[0].parent)  # This node may have joined since the check.
            result = preprocess_shard(shard, settings)
        except StorageError as error:
            return {"id": -1, "pixels": [b""] * len(settings), "problems": str(error)}
        # Bytes, not tensor columns, which cannot mix sizes.
        return {"id": row["id"], "pixels": result.pixels, "problems": "\0".join(result.problems)}

    rows: Iterable[dict[str, Any]]
    if len(missing) == 1 and isinstance(missing[0].files[0], Path):
        rows = [preprocess_row({"id": 0})]  # Done before Ray Data would have started.
    else:
        from ray import data

        data.DataContext.get_current().enable_progress_bars = False
        numbers = data.range(len(missing), override_num_blocks=len(missing))
        rows = numbers.map(preprocess_row).iter_rows()
    problems = []
    for done, row in enumerate(rows, start=1):
        if row["id"] < 0:
            raise StorageError(row["problems"])
        if row["problems"]:
            problems += row["problems"].split("\0")
        else:
            for setting, pixels in zip(settings, row["pixels"], strict=True):
                cache.put(missing[row["id"]], setting, pixels)
        on_progress(done / len(missing))
    if problems:
        listing = name_some(sorted(problems), 5, separator="\n  ")
        raise UserError(f"Replace or remove what cannot be used as a scan:\n  {listing}")

"""Decode and preprocess shards with Ray Data."""

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import ray
from ray import data

from ad_ray.errors import StorageError
from ad_ray.preprocessing.cache import Shard, ShardResult, preprocess_shard
from ad_ray.preprocessing.steps import PIXELS_VERSION
from ad_ray.recipes.schema import Preprocessing
from ad_ray.storage import require_visible


def _require_same_pixels_version(drivers_version: int) -> None:
    """Refuse to work for another release, whose driver would cache these pixels as its own."""
    if drivers_version != PIXELS_VERSION:
        raise StorageError("A worker's node has another release of ad-ray; install one on all.")


def preprocess_shards(
    shards: Sequence[Shard], settings: Sequence[Preprocessing]
) -> Iterator[tuple[Shard, ShardResult]]:
    """Preprocess each shard once for each of `settings`, on any node of the cluster.

    Yields each shard with its result, in the order in which they finish. A file that cannot be
    decoded is listed in its result's `problems`. A node that cannot read the data at all raises
    StorageError.
    """
    shard_refs, version = [ray.put(shard) for shard in shards], PIXELS_VERSION

    def preprocess_row(row: dict[str, Any]) -> dict[str, Any]:
        cv2.setNumThreads(1)  # Ray already runs a task on each core.
        try:
            shard = ray.get(shard_refs[row["id"]])
            _require_same_pixels_version(version)
            require_visible(shard.root)  # This node may have joined after the first check.
            result = preprocess_shard(shard, settings)
        except StorageError as error:  # Ray Data would wrap it in a traceback of its own.
            return {"id": -1, "pixels": [b""] * len(settings), "problems": str(error)}
        # Bytes, not tensor columns, which cannot mix sizes.
        return {"id": row["id"], "pixels": result.pixels, "problems": "\0".join(result.problems)}

    data.DataContext.get_current().enable_progress_bars = False
    shard_numbers = data.range(len(shards), override_num_blocks=len(shards))
    for row in shard_numbers.map(preprocess_row).iter_rows():
        if row["id"] < 0:
            raise StorageError(row["problems"])
        problems = list(filter(None, row["problems"].split("\0")))
        yield shards[row["id"]], ShardResult(row["pixels"], problems)

"""Reading and preprocessing every slice, beside `ray.data.read_images` with `map`.

Each is timed from the folder's name to one array, with an empty cache, on a Ray that is already
running. The first repeat includes the start of Ray Data's workers, where they are used.

python jobs/benchmarks/reading.py DATA
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from ad_ray.auditing.pixels import cached_pixels, decode_into_cache
from ad_ray.data.source import read_source
from ad_ray.distributed.runtime import ray_session
from ad_ray.preprocessing.cache import Cache
from ad_ray.preprocessing.steps import preprocess
from ad_ray.progress.console import ConsoleReporter
from ad_ray.recipes.schema import Preprocessing

REPEATS = 3
SETTINGS = Preprocessing(height=104, width=88)


def ours(data: Path) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        source, cache = read_source(data, None), Cache(Path(folder))
        decode_into_cache(source, cache, [SETTINGS], ConsoleReporter())
        return cached_pixels(source, cache, SETTINGS)


def stock(data: Path) -> np.ndarray:
    import ray.data

    def prepare(row: dict[str, Any]) -> dict[str, Any]:
        return {"image": preprocess(row["image"], SETTINGS)}

    batches = ray.data.read_images(str(data), mode="L").map(prepare).iter_batches()
    return np.concatenate([batch["image"] for batch in batches])


def main(data: Path) -> None:
    seconds: dict[str, list[float]] = {"ours": [], "stock": []}
    contents = set()
    with tempfile.TemporaryDirectory() as logs, ray_session("local", Path(logs)):
        for read in (ours, stock) * REPEATS:
            began = time.monotonic()
            pixels = read(data)
            seconds[read.__name__].append(round(time.monotonic() - began, 2))
            contents.add(pixels.sum(axis=0, dtype=np.int64).tobytes())
    ratio = statistics.median(seconds["stock"]) / statistics.median(seconds["ours"])
    print(
        f"Reading, seconds: {seconds}; {ratio:.1f} times faster; same pixels: {len(contents) == 1}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

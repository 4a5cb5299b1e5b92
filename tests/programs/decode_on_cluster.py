"""Decodes FOLDER/scans without Ray and then on a cluster of two nodes, and FOLDER/damaged there.

Usage: decode_on_cluster.py ADDRESS FOLDER. It saves the pixels in FOLDER, and prints JSON.
"""

import json
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import ray
from ray.util.state import list_tasks

from ad_ray.auditing.pixels import cached_pixels, decode_into_cache
from ad_ray.data.source import read_source
from ad_ray.distributed.runtime import ray_session
from ad_ray.errors import UserError
from ad_ray.preprocessing.cache import Cache
from ad_ray.recipes.schema import Preprocessing

ADDRESS, FOLDER = sys.argv[1], Path(sys.argv[2])
SETTINGS = {
    "24x20": Preprocessing(height=24, width=20, steps=("denoise",)),
    "32x32": Preprocessing(height=32, width=32),
}
SILENT = SimpleNamespace(say=lambda text: None, progress=lambda title: nullcontext(lambda _: None))


def decode(name, *roots):
    """Saves the pixels of all these folders' files, in the order of the files' names."""
    names, pixels = [], {size: [] for size in SETTINGS}
    for root in roots:
        source, cache = read_source(root, None, needs_labels=False), Cache(FOLDER / f"{name}-cache")
        decode_into_cache(source, cache, list(SETTINGS.values()), SILENT)
        names += [Path(path).name for path in source.images["path"]]
        for size, settings in SETTINGS.items():
            pixels[size] += list(cached_pixels(source, cache, settings))
    order = np.argsort(names)
    np.savez(FOLDER / name, **{size: np.stack(images)[order] for size, images in pixels.items()})


def start_two_nodes():
    """Each worker node has one CPU, so the autoscaler must start two to supply this."""
    group = ray.util.placement_group([{"CPU": 1}] * 2)
    assert group.wait(180)
    nodes = list(ray.util.placement_group_table(group)["bundles_to_node_id"].values())
    ray.util.remove_placement_group(group)
    return nodes


def nodes_of_tasks():
    """Waits for the workers' reports, which they send about once a second."""
    this_job = [("job_id", "=", ray.get_runtime_context().get_job_id())]
    for _ in range(120):
        tasks = [task for task in list_tasks(filters=this_job) if "preprocess_row" in task.name]
        if tasks and all(task.state == "FINISHED" for task in tasks):
            return [task.node_id for task in tasks]
        time.sleep(0.5)
    raise TimeoutError(f"Ray Data's tasks did not all finish: {tasks}")


decode("local", *(FOLDER / "scans").iterdir())
with ray_session(ADDRESS, FOLDER / "logs"):
    found = {"nodes": start_two_nodes(), "refusal": ""}
    decode("cluster", FOLDER / "scans")
    found["nodes_of_tasks"] = nodes_of_tasks()
    try:
        decode("damaged", FOLDER / "damaged")
    except UserError as error:
        found["refusal"] = str(error)
print(json.dumps(found))

"""Runs `ad-ray prepare SCANS --out DIR` on a private Ray, and then gives that Ray bad items.

Usage: prepare_on_ray.py SCANS DIR. It prints JSON. One Ray serves both, as its start takes seconds.
"""

import json
import os
import signal
import sys
import time
from contextlib import contextmanager

from ad_ray.cli.app import main
from ad_ray.distributed.runtime import ray_session
from ad_ray.workflows import prepare

found = {}


def work(item, device):
    if item == "crashes":
        os.kill(os.getpid(), signal.SIGKILL)  # As the kernel ends a process that fills the memory.
    if item == "too large":
        raise MemoryError
    return "a reason" if item == "refused" else f"{item} {device}\0".encode()


def has_every_cpu_back():
    import ray

    deadline = time.monotonic() + 20
    while ray.available_resources().get("CPU") != ray.cluster_resources()["CPU"]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


@contextmanager
def session_with_more_work(*arguments):
    with ray_session(*arguments) as cluster:
        yield cluster
        from ad_ray.distributed.actor_pool import PoolSize, map_on_actors

        found["has_every_cpu_back"] = has_every_cpu_back()
        items = ["first", "crashes", "too large", "refused", "last"]
        results = map_on_actors(work, items, PoolSize(1, 1, 0, 0))
        found["results"] = [(items[position], repr(result)) for position, result in results]


prepare.ray_session = session_with_more_work
sys.argv[1:] = [sys.argv[1], "--out", sys.argv[2], "--no-gpu"]
try:
    main("prepare")
finally:
    print(json.dumps(found))

"""`ad-ray serve` under overload, hostile sizes, rollouts and a killed replica. Linux only.

python jobs/benchmarks/serving_faults.py MODEL OTHER_MODEL SCAN
"""

import io
import json
import shutil
import sys
import tempfile
import threading
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import requests
from load import Body, Reply, Server, body_of, load, running
from PIL import Image
from whole_command import memory_of_tree

from ad_ray.endpoint.limits import Limits


def watched(title: str, server: Server, work: Callable[[], list[Reply]]) -> list[Reply]:
    """Prints the statuses, the slowest reply, and the server's memory as the work goes on."""
    memory, done = [memory_of_tree(server.process)], threading.Event()

    def sample() -> None:
        while not done.wait(2):
            memory.append(memory_of_tree(server.process))

    threading.Thread(target=sample).start()
    replies = work()
    done.set()
    gigabytes = " ".join(f"{one / 1e9:.2f}" for one in [*memory, memory_of_tree(server.process)])
    statuses, slowest = dict(Counter(r.status for r in replies)), max(r.seconds for r in replies)
    print(f"{title}: {statuses}, slowest {slowest:.3f} s, GB {gigabytes}", flush=True)
    return replies


def zip_bomb() -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        for number in range(32):
            zipped.writestr(f"{number}.dcm", bytes(2**25))
    return content.getvalue()


def main(model: Path, other: Path, scan: Path, current: Path) -> None:
    def point_at(target: Path) -> None:
        (draft := current.with_name("draft")).symlink_to(target.absolute())
        draft.replace(current)

    point_at(model)
    with running(sys.executable, "-m", "ad_ray", "serve", current, "--port", "{port}") as server:
        url, good = f"{server.url}/v1/predict", body_of([scan])

        def replicas() -> list:
            children = server.process.children(recursive=True)
            return [one for one in children if one.name().startswith("ray::ServeRepl")]

        def under(title: str, body: Body, clients: int, seconds: float) -> list[Reply]:
            return watched(title, server, lambda: load(url, [body], clients, seconds))

        def during(title: str, event: Callable[[], object]) -> None:
            threading.Timer(2, event).start()
            replies = under(title, good, 8, 30)
            models = Counter(json.loads(r.content)["model"] for r in replies if r.status == 200)
            print(f"  answers by model {dict(models)}; {len(replicas())} replicas afterwards")

        under("Warming up", good, 16, 5)
        under("10 times the clients that fit", good, 10 * Limits().requests * len(replicas()), 30)
        under("100 clients with 30 MB each", (bytes(30 * 10**6), "image/png"), 100, 15)
        under("20 clients with 500 MB each", (bytes(500 * 10**6), "application/zip"), 20, 10)
        Image.new("1", (30_000, 30_000)).save(bomb := io.BytesIO(), "PNG")
        under("A 30,000² PNG", (bomb.getvalue(), "image/png"), 1, 0)
        under("A zip of 1 GiB of zeros", (zip_bomb(), "application/zip"), 1, 0)
        under("An upload over the limit", (bytes(Limits().body_bytes + 1), "image/png"), 1, 0)

        during("A new bundle", lambda: point_at(other))
        broken = shutil.copytree(model, current.with_name("broken"))
        next(broken.glob("*-fold-0.safetensors")).write_bytes(b"cut short")
        during("A broken bundle", lambda: point_at(broken))
        during("One replica killed", lambda: replicas()[0].kill())
        during("Every replica killed", lambda: [one.kill() for one in replicas()])
        print(requests.get(f"{server.url}/healthz", proxies={"http": ""}).json())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), Path(folder) / "current")

"""`ad-ray serve` beside stock Ray Serve: the same bundle and requests, one server at a time.

python jobs/benchmarks/serving.py MODEL DATA MANIFEST

MANIFEST is a run's manifest.csv, which says whose slices the files in DATA are. The baseline runs
with one replica of each deployment and with two, and its better figure counts.
"""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from load import Body, Reply, body_of, load, running
from whole_command import memory_of_tree

REPEATS, SECONDS, CLIENTS = 3, 4, 16


def measure(
    command: list[object], work: dict[str, list[Body]]
) -> tuple[dict[str, float], np.ndarray]:
    """Medians over the repeats, and the probabilities for every body."""
    figures, probabilities, began = {}, [], time.monotonic()
    with running(sys.executable, *command) as server:
        figures["start, s"], url = time.monotonic() - began, f"{server.url}/v1/predict"
        for name, bodies in work.items():
            load(url, bodies, CLIENTS, 2)
            for reply in load(url, bodies, 1, 0):
                probabilities.append(list(json.loads(reply.content)["probabilities"].values()))
            crowded = [rate(load(url, bodies, CLIENTS, SECONDS)) for _ in range(REPEATS)]
            alone = [reply.seconds for reply in load(url, bodies, 1, SECONDS * REPEATS)]
            figures[f"{name}, requests/s"] = statistics.median(crowded)
            figures[f"{name}, ms"] = 1000 * statistics.median(alone)
        figures["memory, GB"] = memory_of_tree(server.process) / 1e9
    return figures, np.array(probabilities)


def rate(replies: list[Reply]) -> float:
    if failed := [reply for reply in replies if reply.status != 200]:
        raise SystemExit(f"{len(failed)} requests failed: {failed[0]}")
    return len(replies) / (max(r.sent + r.seconds for r in replies) - min(r.sent for r in replies))


def main(model: str, data: Path, manifest: Path) -> None:
    images = pd.read_csv(manifest).sample(frac=1, random_state=0)
    subjects = [rows["path"] for _, rows in images.groupby("subject", sort=False)][:16]
    work = {
        "slice": [body_of([data / path]) for path in images["path"][:100]],
        "person": [body_of([data / path for path in paths]) for paths in subjects],
    }
    stock = [Path(__file__).with_name("stock_serve.py"), model, "{port}"]
    commands: dict[str, list[object]] = {
        "ad-ray": ["-m", "ad_ray", "serve", model, "--port", "{port}"],
        "stock, 1 replica": [*stock, 1],
        "stock, 2 replicas": [*stock, 2],
    }
    figures, probabilities = zip(*(measure(one, work) for one in commands.values()), strict=True)
    table = pd.DataFrame(figures, index=list(commands)).T
    gains = table.iloc[:, 1:].div(table["ad-ray"], axis=0)
    is_rate = table.index.str.endswith("/s")
    table["times better"] = np.where(is_rate, 1 / gains.max(axis=1), gains.min(axis=1))
    print(table.round(2).to_string())
    print(
        f"Largest difference from PyTorch: {np.abs(probabilities[0] - probabilities[1]).max():.1e}"
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))

"""`ad-ray train` beside a tuned loader and stock Ray: the same network, batch, rows and steps.

Each is a whole command from an empty cache. Its rate is that of the median epoch after the first,
validation included. On a GPU it takes six networks, and on a CPU `cnn32`.

python jobs/benchmarks/training.py DATA MANIFEST [--repeats 3] [--only NAME] [--epochs N]
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from whole_command import measure

from ad_ray.training.checkpoints import FoldFiles

HERE = Path(__file__).parent
BASELINES = {"loader": HERE / "loader_train.py", "stock": HERE / "stock_train.py"}
GPU_NETWORKS = ("cnn32", "light-cnn", "mobilenetv2_100", "resnet50", "densenet121", "vgg16")
# Nothing that would change the number of steps, or that the baselines do not do.
PLAIN = (
    *("patience=0", "imbalance=none", "refresh_batch_norm=false", "schedule=constant"),
    "altered_copies=false",
)


def contest(data: Path, manifest: Path, name: str, epochs: int) -> Iterator[dict[str, Any]]:
    changes, histories, seconds = [*PLAIN, f"epochs={epochs}"], {}, {}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        options = "--protocol=paper", "--workers=1", *(f"--set={change}" for change in changes)
        places = data, "--labels", manifest, "--out", out / "ours"
        seconds["ours"] = measure("-m", "ad_ray", "train", *places, "--recipe", name, *options)[0]
        histories["ours"] = vars(
            FoldFiles(out / "ours/checkpoints" / name, 0).load_result().history
        )
        for who, script in BASELINES.items():
            seconds[who] = measure(script, data, manifest, out / who, name, *changes)[0]
            histories[who] = json.loads((out / who / "history.json").read_bytes())
    if len({history["steps"] for history in histories.values()}) > 1:
        raise RuntimeError(f"The numbers of steps differ: {histories}")
    for who, history in histories.items():
        rate = histories["stock"]["images"] / statistics.median(history["seconds"][1:])
        row = {"network": name, "who": who, "images/s": rate, "seconds": seconds[who]}
        print(row, flush=True)
        yield row


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", action="append")
    parser.add_argument("--epochs", type=int, default=4 if on_gpu else 20)
    options = parser.parse_args()
    names = options.only or (GPU_NETWORKS if on_gpu else ("cnn32",))
    rows = [
        row
        for name in [*names] * options.repeats
        for row in contest(options.data, options.manifest, name, options.epochs)
    ]
    medians = pd.DataFrame(rows).groupby(["network", "who"]).median().unstack()
    print(medians.round(1).to_string())
    for who in BASELINES:
        rate = statistics.geometric_mean(medians["images/s", "ours"] / medians["images/s", who])
        whole = statistics.geometric_mean(medians["seconds", who] / medians["seconds", "ours"])
        print(f"Against {who}: {rate:.2f} times the rate, {whole:.2f} times faster in all")


if __name__ == "__main__":
    main()

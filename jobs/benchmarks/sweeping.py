"""`ad-ray sweep` beside the stock pattern: twelve short trials, whole commands, empty caches.

python jobs/benchmarks/sweeping.py DATA MANIFEST
"""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
from whole_command import measure

FOLDS = 2
OVERRIDES = ("epochs=1", "batch_size=64", "map_dropout=0", "learning_rate=0.002")


def main(data: str, manifest: str, out: Path) -> None:
    settings = "--recipe=cnn32", "--task=three-stage", f"--folds={FOLDS}"
    changes = [f"--set={change}" for change in OVERRIDES]
    places = data, "--labels", manifest, "--out", out / "ours"
    ours = measure("-m", "ad_ray", "sweep", *places, *settings, *changes)[0]
    script = Path(__file__).with_name("stock_sweep.py")
    stock = measure(script, data, manifest, out / "stock", FOLDS, *OVERRIDES)[0]

    scores = pd.read_csv(out / "ours" / "trials.csv", index_col="imbalance")[["score"]]
    theirs = {file.stem: json.loads(file.read_bytes()) for file in (out / "stock").glob("*.json")}
    print(scores.assign(stock=pd.Series(theirs)).round(4).to_string())
    print(f"ad-ray {ours:.1f} s, stock {stock:.1f} s: {stock / ours:.1f} times faster")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], sys.argv[2], Path(folder))

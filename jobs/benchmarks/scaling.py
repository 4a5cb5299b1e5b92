"""Every command, on few people and on many. FOLDER keeps the phantoms, so they are made once.

python jobs/benchmarks/scaling.py FOLDER [--people 30 200 2000]
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from audit_scale import SLICES_A_PERSON, phantoms
from whole_command import measure

SHORT = (
    "--recipe=cnn32",
    "--folds=2",
    "--set=epochs=1",
    "--set=batch_size=64",
    "--set=map_dropout=0",
)


def commands(data: Path, table: Path, out: Path, other_model: Path) -> dict[str, list[object]]:
    labelled = data, "--labels", table
    return {
        "train": ["train", *labelled, *SHORT, "--out", out / "train"],
        "run": ["run", data, "--folds=2", "--set=epochs=1", "--out", out / "run"],
        "ensemble": ["ensemble", out / "run", "--out", out / "ensemble"],
        "predict": ["predict", other_model, data, "--csv", out / "answers.csv"],
        "evaluate": ["evaluate", other_model, *labelled, "--ids-coincide", "--out", out / "scored"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", type=Path, help="Trained on other phantoms.")
    parser.add_argument("--people", type=int, nargs="+", default=[30, 200, 2000])
    options, figures = parser.parse_args(), {}
    for people in options.people:
        data = phantoms(options.folder, people * SLICES_A_PERSON)[0]
        with tempfile.TemporaryDirectory() as out:
            for name, words in commands(
                data, data.with_suffix(".csv"), Path(out), options.model
            ).items():
                seconds, memory = measure("-m", "ad_ray", *words)
                figures[name, people] = f"{seconds:.0f} s, {memory:.1f} GB"
                print(name, people, figures[name, people], flush=True)
    print(pd.Series(figures).unstack().to_string())


if __name__ == "__main__":
    main()

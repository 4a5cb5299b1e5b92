"""Every command, on few subjects and on many, each from an empty cache.

FOLDER keeps the phantoms, so that they are made once.

python jobs/benchmarks/scaling.py FOLDER [--people 30 200 2000] [--only COMMAND]
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from audit_scale import SLICES_A_SUBJECT, phantoms
from whole_command import measure

from ad_ray.data.phantoms import DEMO_SUBJECTS, write_phantoms

SHORT = "--folds=2", "--set=epochs=1"
CNN32 = "--recipe=cnn32", "--set=batch_size=64", *SHORT
SPACE = '[space]\nimbalance = ["class-weights", "smote"]\n'


def commands(data: Path, out: Path, model: Path) -> dict[str, list[object]]:
    labelled = data, "--labels", data.with_suffix(".csv")
    return {
        "train": [*labelled, *CNN32, "--out", out / "train"],
        "run": [data, *SHORT, "--out", out / "run"],
        "ensemble": [out / "run", "--out", out / "ensemble"],
        "predict": [model, data, "--csv", out / "answers.csv"],
        "evaluate": [model, *labelled, "--out", out / "evaluate"],
        "sweep": [*labelled, *CNN32, "--space", model / "space.toml", "--out", out / "sweep"],
    }


def model_of_strangers(folder: Path) -> Path:
    if not (folder / "model" / "space.toml").exists():
        write_phantoms(folder / "strangers", DEMO_SUBJECTS, seed=1)
        measure("-m", "ad_ray", "run", folder / "strangers", *SHORT, "--out", folder / "model")
        (folder / "model" / "space.toml").write_text(SPACE)
    return folder / "model"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--people", type=int, nargs="+", default=[30, 200, 2000])
    parser.add_argument("--only", action="append")
    options, figures = parser.parse_args(), {}
    model = model_of_strangers(options.folder)
    for subjects in options.people:
        data = phantoms(options.folder, subjects * SLICES_A_SUBJECT)[0]
        with tempfile.TemporaryDirectory() as out:
            for name, words in commands(data, Path(out), model).items():
                if name in (options.only or [name]):
                    seconds, memory = measure("-m", "ad_ray", name, *words)
                    figures[name, subjects] = f"{seconds:.0f} s, {memory:.1f} GB"
                    print(name, subjects, figures[name, subjects], flush=True)
    print(pd.Series(figures).unstack().to_string())


if __name__ == "__main__":
    main()

"""Audit N and then 10 N phantom slices, and compare the cost and the people found.

python jobs/benchmarks/audit_scale.py FOLDER [--slices 6400]
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from ad_ray.data.phantoms import write_phantoms

SLICES_A_PERSON = 32
SHARES = {"NonDemented": 50, "VeryMildDemented": 35, "MildDemented": 14, "ModerateDemented": 1}
WHOLE_COMMAND = Path(__file__).with_name("whole_command.py")


def phantoms(folder: Path, slices: int) -> tuple[Path, pd.Series]:
    """Their folder, and each path's true person. The table is written last: it marks them whole."""
    data, table = folder / f"phantoms-{slices}", folder / f"phantoms-{slices}.csv"
    if not table.exists():
        people = {k: round(share * slices / SLICES_A_PERSON / 100) for k, share in SHARES.items()}
        rows = write_phantoms(data, people, SLICES_A_PERSON)
        pd.DataFrame(rows, columns=["path", "label", "subject"]).to_csv(table, index=False)
    return data, pd.read_csv(table, index_col="path")["subject"]


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(data: Path, truth: pd.Series) -> np.ndarray:
    """Seconds, CPU seconds and peak GB, from an empty cache."""
    out = data.with_name(f"{data.name}-audit")
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, str(WHOLE_COMMAND), "audit", str(data), "--out", str(out)]
    before = cpu_seconds()
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    words, cpu = printed.splitlines()[-1].split(), cpu_seconds() - before
    seconds, memory = float(words[0]), float(words[-2])

    found = pd.read_csv(out / "manifest.csv", index_col="path")["subject"]
    split = (found.groupby(truth).nunique() > 1).sum()
    mixed = (truth.groupby(found).nunique() > 1).sum()
    people = json.loads((out / "audit.json").read_bytes())["people"]
    print(
        f"{len(truth):,} slices: {seconds:.1f} s, {cpu:.0f} CPU s, peak memory {memory:.2f} GB; "
        f"{people:,} people found of {truth.nunique():,} made ({split} split, {mixed} mixed)",
        flush=True,
    )
    return np.array([seconds, cpu, memory])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Keeps the phantoms, so they are made once.")
    parser.add_argument("--slices", type=int, default=6400)
    options = parser.parse_args()
    cohorts = [phantoms(options.folder, times * options.slices) for times in (1, 10)]
    small, large = (measure(*cohort) for cohort in cohorts)
    print("Ratios: time {:.1f}, CPU time {:.1f}, memory {:.1f}".format(*large / small))


if __name__ == "__main__":
    main()

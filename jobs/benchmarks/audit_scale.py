"""Audit N and then 10 N phantom slices, and compare the cost and the subjects found.

python jobs/benchmarks/audit_scale.py FOLDER [--slices 6400]
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from whole_command import measure

from ad_ray.data.phantoms import write_phantoms

SLICES_A_SUBJECT = 32
SHARES = {"NonDemented": 50, "VeryMildDemented": 35, "MildDemented": 14, "ModerateDemented": 1}


def phantoms(folder: Path, slices: int) -> tuple[Path, pd.Series]:
    """Their folder, and each path's true subject. The table comes last, to mark them whole."""
    data, table = folder / f"phantoms-{slices}", folder / f"phantoms-{slices}.csv"
    if not table.exists():
        subjects = {
            k: round(share * slices / SLICES_A_SUBJECT / 100) for k, share in SHARES.items()
        }
        rows = write_phantoms(data, subjects, SLICES_A_SUBJECT)
        pd.DataFrame(rows, columns=["path", "label", "subject"]).to_csv(table, index=False)
    return data, pd.read_csv(table, index_col="path")["subject"]


def audit(data: Path, truth: pd.Series) -> np.ndarray:
    """Seconds and peak GB, from an empty cache."""
    out = data.with_name(f"{data.name}-audit")
    shutil.rmtree(out, ignore_errors=True)
    seconds, memory = measure("-m", "ad_ray", "audit", data, "--out", out)
    found = pd.read_csv(out / "manifest.csv", index_col="path")["subject"]
    split = (found.groupby(truth).nunique() > 1).sum()
    mixed = (truth.groupby(found).nunique() > 1).sum()
    subjects = json.loads((out / "audit.json").read_bytes())["people"]
    print(
        f"{len(truth):,} slices: {seconds:.1f} s, peak memory {memory:.2f} GB; "
        f"{subjects:,} people found of {truth.nunique():,} made ({split} split, {mixed} mixed)",
        flush=True,
    )
    return np.array([seconds, memory])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Keeps the phantoms, so they are made once.")
    parser.add_argument("--slices", type=int, default=6400)
    options = parser.parse_args()
    cohorts = [phantoms(options.folder, times * options.slices) for times in (1, 10)]
    small, large = (audit(*cohort) for cohort in cohorts)
    print("Ratios: time {:.1f}, memory {:.1f}".format(*large / small))


if __name__ == "__main__":
    main()

"""Preparing one raw scan, beside deepbet with SimpleITK, and beside ANTs' affine registration.

Each is warm, has the same threads, and is timed from voxels in memory to a scan on the template's
grid. ANTs only registers: it is given the brain that the stock tools stripped and corrected.
DATA holds raw-t1/ and kaggle-176/. The baselines need environments of their own:

python3.12 -m venv STOCK && STOCK/bin/pip install deepbet SimpleITK torch==2.14.1
python3.12 -m venv ANTS && ANTS/bin/pip install antspyx
python jobs/benchmarks/one_scan.py DATA --stock STOCK/bin/python --ants ANTS/bin/python
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import nibabel
import numpy as np
import pandas as pd
import torch
from scipy import ndimage
from threadpoolctl import threadpool_limits

from ad_ray.data.formats.picture import decode
from ad_ray.data.formats.reading import decode_scan
from ad_ray.data.scans import VolumeScan
from ad_ray.preprocessing.t1 import frame
from ad_ray.preprocessing.t1.chain import prepare_t1
from ad_ray.preprocessing.t1.grids import Volume
from ad_ray.preprocessing.t1.template import AFFINE, ASSETS, SHAPE, load_template

REPEATS = 3
WHITE_MATTER = range(81, 89)  # DLMUSE's labels of the lobes' white matter.
OASIS = "OAS1_0001"


class Result(NamedTuple):
    seconds: list[float]
    mask: np.ndarray | None
    registered: np.ndarray
    from_template: np.ndarray


def read(file: Path) -> VolumeScan:
    scan = decode_scan([file.read_bytes()])
    assert isinstance(scan, VolumeScan)
    return scan


def ours(scan: VolumeScan) -> Result:
    seconds = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        prepared = prepare_t1(scan)
        seconds.append(time.perf_counter() - start)
    assert not prepared.refusal, prepared.refusal
    from_template = np.linalg.inv(prepared.to_template)
    return Result([statistics.median(seconds)], prepared.mask, prepared.voxels, from_template)


def theirs(folder: Path, number: int, tool: str) -> Result:
    facts = json.loads((folder / f"{number}-{tool}.json").read_text())
    mask = read(folder / f"{number}-mask.nii").voxels > 0 if tool == "stock" else None
    registered = read(folder / f"{number}-{tool}.nii").voxels
    return Result(facts["seconds"], mask, registered, np.array(facts["matrix"]))


def kaggle_slices(data: Path) -> np.ndarray:
    table = pd.read_csv(data / "kaggle-176.labels.csv").query(f"subject == '{OASIS}'")
    table = table.merge(pd.read_csv(data / "kaggle-176.subjects.csv"), on="path")
    paths = table.sort_values("slice")["path"]
    return np.stack([decode((data / "kaggle-176" / path).read_bytes()) for path in paths])


def quality(result: Result, truth: VolumeScan, kaggle: np.ndarray | None) -> dict[str, float]:
    """`truth` is FreeSurfer's brain for OAS1_0001, which has `kaggle`, or else DLMUSE's labels."""
    template, brain, scores = load_template(), truth.voxels > 0, {}
    if result.mask is not None:
        scores["mask Dice"] = 2 * (result.mask & brain).sum() / (result.mask.sum() + brain.sum())
    pair = result.registered[template.brain], template.voxels[template.brain]
    scores["r with template"] = np.corrcoef(*pair)[0, 1]
    if kaggle is not None:
        slices = frame.cut(result.registered)
        inside = kaggle > 15
        pair = slices[inside], kaggle[inside]
        scores["r with Kaggle"] = np.corrcoef(*pair)[0, 1]
    else:
        white = ndimage.binary_erosion(np.isin(truth.voxels, WHITE_MATTER)).astype(np.float32)
        placed = Volume(white, truth.affine).resample(result.from_template @ AFFINE, SHAPE)
        values = result.registered[placed.voxels > 0.5]
        scores["white matter CV"] = values.std() / values.mean()
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--stock", required=True, help="the Python that has deepbet and SimpleITK")
    parser.add_argument("--ants", help="the Python that has antspyx")
    parser.add_argument("--ixi", type=int, default=2, help="IXI heads to use, from the last")
    parser.add_argument("--ants-scans", type=int, default=1, help="how many of the scans ANTs gets")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    cv2.setNumThreads(args.threads)
    threadpool_limits(args.threads)
    variables = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"
    environment = os.environ | dict.fromkeys(variables, str(args.threads))

    raw = args.data / "raw-t1"
    files = {OASIS: (raw / f"{OASIS}_MR1/orig.mgz", raw / f"{OASIS}_MR1/brainmask.mgz")}
    for file in sorted((raw / "ixi/t1").iterdir(), reverse=True)[: args.ixi]:
        labels = raw / "ixi/segmentations" / file.name.replace("_T1", "_T1_DLMUSE")
        files[file.name[:6]] = file, labels
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        copies = [f"{folder}/{name}.nii" for name in files]
        for copy, (file, _) in zip(copies, files.values(), strict=True):
            scan = read(file)
            nibabel.Nifti1Image(scan.voxels, scan.affine).to_filename(copy)
        given = {"stock": copies, "ants": copies[: args.ants_scans] if args.ants else []}
        for tool in filter(given.get, given):
            script, template = Path(__file__).with_name("stock_t1.py"), ASSETS / "icbm152.nii.gz"
            command = [getattr(args, tool), script, tool, template, folder, *given[tool]]
            subprocess.run(command, env=environment, check=True)
        prepare_t1(read(Path(copies[0])))
        for number, (name, (file, truth)) in enumerate(files.items()):
            results = {"ours": ours(read(file))}
            results |= {t: theirs(Path(folder), number, t) for t in given if number < len(given[t])}
            kaggle = kaggle_slices(args.data) if name == OASIS else None
            for tool, result in results.items():
                timing = {
                    "seconds": sum(result.seconds),
                    "steps": " + ".join(f"{step:.1f}" for step in result.seconds),
                    "× ours": sum(result.seconds) / sum(results["ours"].seconds),
                }
                scores = quality(result, read(truth), kaggle)
                rows.append({"scan": name, "tool": tool, **timing, **scores})
    print(pd.DataFrame(rows).round(3).to_string(index=False, na_rep=""))
    print("The stock steps are deepbet, N4 and registration. A lower CV is less shading.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{args.threads} thread(s). Our peak memory, with this script's own: {peak:.1f} GiB")


if __name__ == "__main__":
    main()

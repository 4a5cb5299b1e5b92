"""What the voxels alone say of real T1 scans, of their segmentations, and of simulated others.

No real T2 or FLAIR scan was available. Each is simulated from an IXI head, by giving fluid, grey
and white matter that contrast's brightness. The rules' limits were set on these same scans.

python jobs/benchmarks/selection.py DATA, where DATA holds raw-t1/ and kaggle-176/
"""

import csv
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ad_ray.data.formats.picture import decode
from ad_ray.data.formats.reading import decode_scan
from ad_ray.data.inventory import load_scan
from ad_ray.data.scans import VolumeScan
from ad_ray.data.selection.pixels import kind_in_voxels
from ad_ray.data.selection.stored import list_scans

# The brightness of fluid, grey matter and white matter.
CONTRASTS = {"T2": (1000, 420, 300), "FLAIR": (60, 400, 310), "proton density": (520, 500, 410)}
RNG = np.random.default_rng(0)
Named = Iterator[tuple[str, VolumeScan]]


def altered(scan: VolumeScan) -> Named:
    voxels, affine = scan.voxels, scan.affine
    yield "T1", scan
    for axis in range(3):
        ramp = np.exp(np.linspace(-0.5, 0.5, voxels.shape[axis], dtype=np.float32))
        shaded = np.moveaxis(np.moveaxis(voxels, axis, -1) * ramp, -1, axis)
        yield "T1, 2.7 times as bright on one side", VolumeScan(shaded, affine)
    noise = RNG.normal(0, 0.05 * np.percentile(voxels, 98), voxels.shape).astype(np.float32)
    yield "T1 with 5% noise", VolumeScan(np.abs(voxels + noise), affine)
    for name, angles in (("tilted 25°", (25, -25)), ("with a wrong header", (90, -90))):
        for angle in angles:
            turn = np.eye(4)
            turn[:3, :3] = Rotation.from_euler("x", angle, degrees=True).as_matrix()
            yield f"T1 {name}", VolumeScan(voxels, turn @ affine)


def simulated(scan: VolumeScan, labels: np.ndarray) -> Named:
    voxels, ventricles = scan.voxels, np.isin(labels, (51, 52))
    tissues = (ventricles, labels >= 100, (labels >= 81) & (labels <= 88))  # DLMUSE's numbers.
    fluid, grey, white = levels = [float(np.median(voxels[where])) for where in tissues]
    brain = ndimage.binary_fill_holes(ndimage.binary_closing(labels > 0, iterations=3))
    made = {}
    for name, brightness in CONTRASTS.items():
        head = np.where(brain, np.interp(voxels, levels, brightness), voxels * 400 / white)
        made[f"simulated {name}"] = np.abs(head + RNG.normal(0, 10, head.shape))
    steps = [fluid, 0.9 * grey, 1.1 * grey, 0.95 * white]
    made["simulated grey matter map"] = brain * np.interp(voxels, steps, [0, 1, 1, 0])
    wide = ndimage.binary_dilation(ventricles, iterations=4)
    made["T1 with ventricles 8 mm wider"] = np.where(
        wide, RNG.normal(fluid, 0.03 * white, wide.shape), voxels
    )
    made["segmentation"], made["brain mask"] = labels, brain
    return ((name, VolumeScan(one.astype(np.float32), scan.affine)) for name, one in made.items())


def volumes(data: Path) -> Named:
    raw = data / "raw-t1"
    scans, left_out = list_scans(raw)
    print(f"raw-t1: {len(scans)} used; left out: {dict(Counter(one.reason for one in left_out))}")
    for stored in scans:
        if "fruit" in stored.path or not isinstance(scan := load_scan(raw, stored), VolumeScan):
            continue
        yield from altered(scan)
        if stored.path.startswith("ixi/"):
            name = Path(stored.path).name.replace("_T1", "_T1_DLMUSE")
            labels = decode_scan([(raw / "ixi/segmentations" / name).read_bytes()])
            assert isinstance(labels, VolumeScan)
            yield from simulated(scan, labels.voxels)
    stacks: dict[str, dict[int, Path]] = defaultdict(dict)
    with (data / "kaggle-176.subjects.csv").open() as table:
        for row in csv.DictReader(table):
            stacks[row["subject"]][int(row["slice"])] = data / "kaggle-176" / row["path"]
    for files in stacks.values():
        stack = np.dstack([decode(files[level].read_bytes()) for level in sorted(files)])
        yield "T1, a Kaggle subject's 32 slices", VolumeScan(stack.astype(np.float32), np.eye(4))


def main(data: Path) -> None:
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for name, scan in volumes(data):
        found[name][kind_in_voxels(scan).name] += 1
    for name, kinds in sorted(found.items()):
        print(f"{name}: {dict(kinds)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

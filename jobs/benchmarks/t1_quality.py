"""The T1 chain on every real scan, and on altered copies of OAS1_0001: the figures of raw-scans.md.

python jobs/benchmarks/t1_quality.py DATA
"""

import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel import affines
from one_scan import kaggle_slices, read
from scipy.spatial.transform import Rotation

from ad_ray.data.formats.reading import decode_scan, peek
from ad_ray.data.scans import VolumeScan
from ad_ray.preprocessing.t1.chain import is_stripped, prepare_t1
from ad_ray.preprocessing.t1.frame import axial_slices
from ad_ray.preprocessing.t1.grids import Volume, scaling


def real_scans(raw: Path) -> Iterator[tuple[str, VolumeScan, Path | None]]:
    """Each scan's name, the scan, and another program's brain in it."""
    yield "OAS1_0001", read(raw / "OAS1_0001_MR1/orig.mgz"), raw / "OAS1_0001_MR1/brainmask.mgz"
    for file in sorted(raw.glob("ixi/t1/*")):
        labels = raw / "ixi/segmentations" / file.name.replace("_T1", "_T1_DLMUSE")
        yield file.name[:6], read(file), labels
    for pattern in ("stripped/*", "thick-slices/*", "multi-frame-dicom/*/*", "fruit.nii.gz"):
        for file in sorted(raw.glob(pattern)):
            yield str(file.relative_to(raw)), read(file), None
    with zipfile.ZipFile(raw / "dicom-series.zip") as archive:
        contents = map(archive.read, archive.namelist())
        series = decode_scan([content for content in contents if peek(content).kind == "dicom"])
    assert isinstance(series, VolumeScan)
    yield "dicom-series.zip", series, None


def altered(scan: VolumeScan, brain: np.ndarray) -> Iterator[tuple[str, VolumeScan]]:
    volume, shape = Volume(scan.voxels, scan.affine), scan.voxels.shape
    centre = affines.apply_affine(scan.affine, np.array(shape) / 2)

    def turn(degrees: np.ndarray) -> np.ndarray:
        rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
        return affines.from_matvec(rotation, centre - rotation @ centre)

    def moved(move: np.ndarray) -> VolumeScan:
        return VolumeScan(volume.resample(move @ scan.affine, shape).voxels, scan.affine)

    for degrees in (*25 * np.eye(3, dtype=int), *-25 * np.eye(3, dtype=int)):
        yield f"tilted by {degrees}", moved(turn(degrees))
    yield "shifted by 12 mm", moved(scaling(1, [7.3, -7.3, 6.5]))
    shading = np.linspace(0.6, 1.4, shape[2], dtype=np.float32)
    yield "shaded", VolumeScan(scan.voxels * shading, scan.affine)
    yield "1,000 times brighter", VolumeScan(scan.voxels * 1000, scan.affine)
    coarse = volume.pooled((2, 2, 2))
    yield "at 2 mm", VolumeScan(coarse.voxels, coarse.affine)
    yield "stripped by FreeSurfer", VolumeScan(scan.voxels * brain, scan.affine)
    yield "a wrong orientation", VolumeScan(scan.voxels, turn(np.array([90, 0, 90])) @ scan.affine)


def main(data: Path) -> None:
    rows = []
    for name, scan, truth in real_scans(data / "raw-t1"):
        prepared = prepare_t1(scan)
        row = {"scan": name, "stripped": is_stripped(scan), **prepared.measures}
        if truth:
            mask, brain = prepared.mask, read(truth).voxels > 0
            row["Dice"] = round(2 * (mask & brain).sum() / (mask.sum() + brain.sum()), 3)
        rows.append(row | {"refusal": prepared.refusal[:40]})
    print(pd.DataFrame(rows).to_string(index=False, na_rep=""), flush=True)

    kaggle, (_, scan, truth) = kaggle_slices(data), next(real_scans(data / "raw-t1"))
    assert truth
    inside = kaggle > 15
    plain = axial_slices(prepare_t1(scan), inside)[inside]
    print(
        f"\nOAS1_0001 has r = {np.corrcoef(plain, kaggle[inside])[0, 1]:.3f} with its Kaggle slices"
    )
    for name, copy in altered(scan, read(truth).voxels > 0):
        prepared = prepare_t1(copy)
        likeness = np.corrcoef(axial_slices(prepared, inside)[inside], plain)[0, 1]
        print(f"{name}: r = {likeness:.3f} with the unaltered scan's slices", prepared.refusal)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

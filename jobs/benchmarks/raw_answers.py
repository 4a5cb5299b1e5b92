"""What models answer for raw T1 scans, through the Python interface.

python jobs/benchmarks/raw_answers.py DATA OUT

DATA holds kaggle-176/, kaggle-176.labels.csv and raw-t1/. The first model is `tissue-linear`,
trained on the Kaggle slices without OAS1_0001, whose raw scan is in raw-t1/. Nobody in raw-t1/ is
known to have dementia, so this measures no sensitivity. It exits with 1 if a target is missed.
"""

import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pandas as pd
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

import ad_ray
from ad_ray.data.source import read_source
from ad_ray.preprocessing.cache import Cache, make_shards

SUBJECT = "OAS1_0001"
CUT_OFF = "position-3.nii.gz"
LATERAL_VENTRICLES = 51, 52  # DLMUSE's labels.

Check = tuple[str, bool]  # What was measured, and whether it meets its target.


def risk(row: dict[str, Any]) -> float:
    """NaN for a scan that got no answer, which meets no target."""
    return row["decision"]["probability"] if "decision" in row else np.nan


def answers(model: ad_ray.Model, files: list[Path]) -> list[dict[str, Any]]:
    rows = [row for file in files for row in model.predict_each(file)]
    for file, row in zip(files, rows, strict=True):
        print(f"    {file.name:<40}{row.get('error') or f'{risk(row):.3f}'}", flush=True)
    return rows


def save(path: Path, voxels: np.ndarray, affine: np.ndarray) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(voxels.astype(np.float32), affine).to_filename(path)
    return path


def load(path: Path) -> tuple[np.ndarray, np.ndarray]:
    image: Any = nibabel.load(path)
    return image.get_fdata(dtype=np.float32), image.affine


def altered_copies(scan: Path, out: Path) -> Iterator[Path]:
    """The voxels are moved, and not just the header."""
    voxels, affine = load(scan)
    centre = (np.array(voxels.shape) - 1) / 2
    turns = {"x+25": (25, 0, 0), "x-25": (-25, 0, 0), "y+25": (0, 25, 0), "z+25": (0, 0, 25)}
    for name, degrees in {**turns, "all-14": (14, 14, 14)}.items():
        turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
        turned = ndimage.affine_transform(voxels, turn, centre - turn @ centre, order=1)
        yield save(out / f"tilted-{name}.nii", turned, affine)
    yield save(out / "shifted.nii", ndimage.shift(voxels, (12.5, -9.5, 8.5), order=1), affine)
    ramp = np.linspace(0.75, 1.25, len(voxels), dtype=np.float32)
    yield save(out / "shaded.nii", voxels * ramp[:, None, None] * ramp, affine)
    yield save(out / "brighter.nii", voxels * 37, affine)
    yield save(out / "smaller.nii", voxels, affine @ np.diag([0.9, 0.9, 0.9, 1]))
    coarse = ndimage.uniform_filter(voxels, 2)[1::2, 1::2, 1::2]
    yield save(out / "at-2-mm.nii", coarse, affine @ np.diag([2, 2, 2, 1]))


def segmentation_of(head: Path) -> np.ndarray:
    name = head.name.replace("_T1", "_T1_DLMUSE")
    return load(head.parent.parent / "segmentations" / name)[0]


def with_larger_ventricles(head: Path, out: Path) -> Path:
    """By two voxels, which is 4 mm."""
    voxels, affine = load(head)
    ventricles = np.isin(segmentation_of(head), LATERAL_VENTRICLES)
    larger = ndimage.binary_dilation(ventricles, iterations=2)
    # In steps, since mypy takes minutes over NumPy's overloads when such calls are nested.
    inside, around = voxels[ventricles], voxels[larger]
    fluid = float(np.percentile(inside, 25))
    voxels[larger] = around.clip(max=fluid)
    return save(out / head.name, voxels, affine)


def stripped(head: Path, out: Path) -> Path:
    voxels, affine = load(head)
    brain = ndimage.binary_fill_holes(segmentation_of(head) > 0)
    return save(out / head.name, voxels * brain, affine)


def one_subject(model: ad_ray.Model, slices: list[Path], raw: Path, out: Path) -> Iterator[Check]:
    scan = raw / f"{SUBJECT}_MR1" / "orig.mgz"
    of_slices = risk(model.predict(slices).model_dump())
    risks = list(map(risk, answers(model, [scan, *altered_copies(scan, out / "altered")])))
    gap, spread = abs(risks[0] - of_slices), max(risks) - min(risks)
    yield f"{SUBJECT}: {risks[0]:.3f} raw, and {of_slices:.3f} from its slices", gap <= 0.12
    yield f"It and {len(risks) - 1} altered copies: within {spread:.3f}", spread <= 0.08


def healthy_heads(model: ad_ray.Model, raw: Path, out: Path) -> Iterator[Check]:
    with zipfile.ZipFile(raw / "dicom-series.zip") as archive:
        archive.extractall(out / "dicom-series")
    ixi, series = sorted(raw.glob("ixi/t1/*")), sorted(raw.glob("multi-frame-dicom/*"))
    thick = [file for file in sorted(raw.glob("thick-slices/*")) if file.name != CUT_OFF]
    heads = [*ixi, *series, *thick, out / "dicom-series", raw / f"{SUBJECT}_MR1" / "orig.mgz"]
    rows = dict(zip(heads, answers(model, heads), strict=True))
    calls = [row["decision"]["positive"] for row in rows.values() if "decision" in row]
    yield f"Complete heads answered: {len(calls)} of {len(rows)}", len(calls) >= 0.95 * len(rows)
    yield f"Called demented: {sum(calls)} of {len(calls)}", sum(calls) <= 0.1 * len(calls)
    first, second = (risk(rows[one]) for one in series)
    yield f"Two series of one session: {first:.3f} and {second:.3f}", abs(first - second) <= 0.1

    def changes(copies: list[Path]) -> np.ndarray:
        pairs = zip(answers(model, copies), ixi, strict=False)
        return np.array([risk(row) - risk(rows[head]) for row, head in pairs])

    rise = changes([with_larger_ventricles(head, out / "ventricles") for head in ixi[:5]])
    yield f"Ventricles 4 mm larger change the risk by {rise.round(3)}", all(rise > 0)
    rise = changes([stripped(head, out / "stripped") for head in ixi[:10]])
    yield f"Stripping first changes the risk by {rise.round(3)}", np.nanmean(rise) <= 0.02
    answers(model, [*sorted(raw.glob("stripped/*")), raw / f"{SUBJECT}_MR1" / "brainmask.mgz"])


def refusals(model: ad_ray.Model, raw: Path) -> Iterator[Check]:
    fruit, cut_off = answers(model, [raw / "fruit.nii.gz", raw / "thick-slices" / CUT_OFF])
    yield f"The fruit: {fruit.get('error')}", "brain" in fruit.get("error", "")
    yield f"The cut-off scan: {cut_off.get('error')}", "cut" in cut_off.get("error", "")


def training_on_heads(raw: Path, out: Path) -> Iterator[Check]:
    """The labels are made up, so its scores mean nothing."""
    heads = [*sorted(raw.glob("ixi/t1/*")), raw / "fruit.nii.gz"]
    for number, head in enumerate(heads):
        copy = out / "heads" / ("CN", "AD")[number % 2] / head.name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(head.read_bytes())
    results = ad_ray.run(out / "heads", out / "run", folds=2, overrides=["epochs=1"])
    left_out = [Path(name).name for name in results.table("left-out")["name"]]
    yield f"Left out of training: {left_out}", left_out == ["fruit.nii.gz"]

    source, predictor = read_source(out / "heads", None), results.model.predictor
    cache, shards = Cache(out / "run" / "cache"), make_shards(source, predictor.chain)
    torch.set_num_threads(1)  # As an actor has. With more, rounding differs.
    threadpool_limits(1)
    same = []
    for shard in (one for one in shards if "fruit" not in one.scans[0].path):
        slices = predictor.prepare_scan([(source.root / shard.scans[0].path).read_bytes()])
        trained = {one: cache.tensor([shard], one, shard.digests) for one in slices[0]}
        same.append(all(np.array_equal([s[k] for s in slices], t) for k, t in trained.items()))
    yield f"Heads with the pixels that they had in training: {sum(same)} of 20", sum(same) == 20


def main(data: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    kaggle, raw = data / "kaggle-176", data / "raw-t1"
    labels = pd.read_csv(data / "kaggle-176.labels.csv")
    is_own = labels["subject"] == SUBJECT
    labels[~is_own].to_csv(out / "labels.csv", index=False)
    model = ad_ray.train(kaggle, "tissue-linear", out / "kaggle", labels=out / "labels.csv").model
    checks = [
        *one_subject(model, [kaggle / path for path in labels["path"][is_own]], raw, out),
        *healthy_heads(model, raw, out),
        *refusals(model, raw),
        *training_on_heads(raw, out),
    ]
    for text, is_met in checks:
        print(f"{'met' if is_met else 'MISSED':<8}{text}")
    sys.exit(not all(is_met for _, is_met in checks))


if __name__ == "__main__":
    main(*(Path(name).absolute() for name in sys.argv[1:]))

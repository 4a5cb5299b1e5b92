"""How many augmented copies are traced, how many rightly, and how fast on one core.

python jobs/benchmarks/tracing.py DATA

DATA holds kaggle-176/, augmented-sample/<class>/ and kaggle-176.subjects.csv, whose columns are
path, label and subject. Tracing was tuned on the copies whose names start with 0-7 and on synthetic
copies of subjects s000-s099, so only the row of all real copies includes any of those.
"""

import sys
import time
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ad_ray.data.formats.picture import decode
from ad_ray.data.identity.tracing import TRACING, UNTRACED, trace
from ad_ray.data.phantoms import phantom_head
from ad_ray.preprocessing.steps import preprocess

SEED, COPIES, FEW_SUBJECTS, PHANTOM_SLICES = 2718, 1000, 20, 16


def augmented(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Flipped, turned, zoomed, shifted and relit; some are also warped, grey or noisy."""
    side = 200
    image = cv2.resize(image, (side, side))
    image = image[:: rng.choice([1, -1], p=[0.8, 0.2]), :: rng.choice([1, -1])]
    grid = np.dstack(np.meshgrid(np.arange(side), np.arange(side)))
    turn = cv2.getRotationMatrix2D((side / 2,) * 2, rng.uniform(-20, 20), rng.uniform(0.88, 1.2))
    places = grid @ turn[:, :2].T + turn[:, 2] + rng.uniform(-12, 12, 2)
    if rng.random() < 0.4:
        places += cv2.resize(
            rng.normal(0, 3.5, (5, 5, 2)), (side, side), None, 0, 0, cv2.INTER_CUBIC
        )
    x, y = places.astype(np.float32).transpose(2, 0, 1)
    light = (cv2.remap(image.copy(), x, y, cv2.INTER_LINEAR) / 255) ** rng.uniform(0.6, 1.6)
    light = 255 * light * rng.uniform(0.6, 1.3) + rng.choice([0, rng.uniform(0, 60)])
    light += rng.normal(0, rng.choice([0, 0, 5]), light.shape)
    pixels = light.clip(0, 255).astype(np.uint8)
    return decode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes())


def prepared(images: Iterable[np.ndarray]) -> np.ndarray:
    return np.stack([preprocess(image, TRACING) for image in images])


def measure(
    copies: np.ndarray, truth: pd.DataFrame, originals: np.ndarray, table: pd.DataFrame
) -> dict[str, float]:
    """The time leaves out indexing the originals, which ends at the first report of progress."""
    times = [time.process_time()]
    subject = pd.factorize(table["subject"])[0]
    rows = trace(copies, originals, subject, lambda _: times.append(time.process_time()))
    traced = rows != UNTRACED
    figures = {"copies": len(copies), "traced": traced.sum(), "traced, %": 100 * traced.mean()}
    for column, name in ("label", "wrong class"), ("subject", "wrong person"):
        if column in truth:
            found = table[column].to_numpy()[rows[traced]]
            figures[name] = (found != truth[column].to_numpy()[traced]).sum()
    figures["index, s"] = times[1] - times[0]
    figures["ms a copy"] = 1000 * (times[-1] - times[1]) / len(copies)
    return figures


def main(data: Path) -> None:
    rng = np.random.default_rng(SEED)
    table = pd.read_csv(data / "kaggle-176.subjects.csv")
    scans = np.stack([decode((data / "kaggle-176" / path).read_bytes()) for path in table["path"]])
    figures, originals = {}, prepared(scans)

    files = sorted(data.glob("augmented-sample/*/*.jpg"))
    for name, chosen in ("real, 8-f", [f for f in files if f.name >= "8"]), ("real, all", files):
        copies = prepared(decode(file.read_bytes()) for file in chosen)
        truth = pd.DataFrame({"label": [file.parent.name for file in chosen]})
        figures[name] = measure(copies, truth, originals, table)

    def synthetic(
        images: np.ndarray, subjects: pd.DataFrame, copied: pd.Series, present: pd.Series
    ) -> dict[str, float]:
        rows = rng.choice(np.flatnonzero(copied), COPIES)
        copies = prepared(augmented(images[row], rng) for row in rows)
        return measure(copies, subjects.iloc[rows], prepared(images[present]), subjects[present])

    unseen = table["subject"] >= "s100"
    few = table["subject"].isin(rng.choice(table["subject"][unseen].unique(), FEW_SUBJECTS, False))
    removed = table["subject"].isin(table["subject"][unseen].unique()[::4])
    figures["synthetic, s100-s199"] = synthetic(scans, table, unseen, unseen | ~unseen)
    figures["synthetic, absent from 175"] = synthetic(scans, table, removed, ~removed)
    figures["synthetic, 20 people"] = synthetic(scans, table, few, few)
    figures["synthetic, absent from 20"] = synthetic(scans, table, unseen & ~few, few)

    heads = [phantom_head("MildDemented", PHANTOM_SLICES, rng) for _ in range(2 * FEW_SUBJECTS)]
    subjects = pd.DataFrame({"subject": np.arange(len(heads)).repeat(PHANTOM_SLICES)})
    phantoms, few = np.concatenate(heads), subjects["subject"] < FEW_SUBJECTS
    figures["phantoms, 20 people"] = synthetic(phantoms, subjects, few, few)
    figures["phantoms, absent from 20"] = synthetic(phantoms, subjects, ~few, few)
    print(pd.DataFrame(figures.values(), list(figures)).round(1).to_string(na_rep=""))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        main(Path(sys.argv[1]))

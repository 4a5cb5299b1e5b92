"""Real bundles on people that their runs never read: coverage, and the input check.

python jobs/benchmarks/unseen_people.py DATA MANIFEST OUT SKULL_ON VOLUME

Each quarter of the people in MANIFEST is put to a bundle that `ad-ray run` made from the rest.
SKULL_ON is a folder of JPEG slices with the skull, and VOLUME a skull-stripped NIfTI brain.
"""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import cv2
import nibabel
import numpy as np
import pandas as pd
from sklearn.datasets import load_sample_images

from ad_ray.data.classes import apply_task
from ad_ray.data.decode import decode
from ad_ray.data.folds import assign_folds
from ad_ray.errors import BadImageError
from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor

PARTS = 4
COPIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "PNG": lambda image: image,
    "RGB": lambda image: np.dstack([image] * 3),
    "16-bit": lambda image: image.astype(np.uint16) * 257,
    "12-bit in 16": lambda image: image.astype(np.uint16) * 16,
    "128×128": lambda image: cv2.resize(image, (128, 128)),
    "half size": lambda image: cv2.resize(image, None, None, 0.5, 0.5, cv2.INTER_AREA),
    "double size": lambda image: cv2.resize(image, None, None, 2, 2, cv2.INTER_CUBIC),
}


def foreign_images(skull_on: Path, volume: Path) -> dict[str, list[np.ndarray]]:
    rng = np.random.default_rng(1)
    skulls = [decode(file.read_bytes()) for file in sorted(skull_on.rglob("*.jpg"))]
    scan: Any = nibabel.as_closest_canonical(nibabel.load(volume))
    brain = cv2.normalize(scan.get_fdata().ravel(), np.empty(0), 0, 255, cv2.NORM_MINMAX)
    brain = brain.reshape(scan.shape).astype(np.uint8)
    planes = [np.rot90(cut) for axis in (0, 1) for cut in np.moveaxis(brain, axis, 0)]
    planes = [cut for cut in planes if (cut > 20).mean() > 0.1]
    return {
        "skull on": skulls,
        "skull on, turned upright": [np.rot90(image) for image in skulls],
        "sagittal and coronal": planes,
        "the same, framed as in training": [framed(cut) for cut in planes],
        "photograph crops": [
            photo[top : top + 208, left : left + 176]
            for photo in load_sample_images().images
            for top, left in rng.integers(200, size=(100, 2))
        ],
        "noise": [*rng.integers(256, size=(100, 208, 176), dtype=np.uint8)],
        "blank": [np.full((208, 176), level, np.uint8) for level in range(0, 256, 5)],
    }


def framed(image: np.ndarray) -> np.ndarray:
    """Stretches the brain over the place that it has in the papers' slices."""
    left, top, width, height = cv2.boundingRect((image > 20).astype(np.uint8))
    brain = cv2.resize(image[top : top + height, left : left + width], (142, 176))
    return np.pad(brain, ((16, 16), (17, 17)))


def as_png(image: np.ndarray) -> bytes:
    return cv2.imencode(".png", image)[1].tobytes()


def accepted(predictor: Predictor, images: Iterable[np.ndarray]) -> list[bool]:
    def passes(image: np.ndarray) -> bool:
        try:
            return bool(predictor.prepare_scan([as_png(image)]))
        except BadImageError:
            return False

    return list(map(passes, images))


def main(data: Path, manifest: Path, out: Path, skull_on: Path, volume: Path) -> None:
    images, foreign = pd.read_csv(manifest), foreign_images(skull_on, volume)
    people = images.drop_duplicates("subject").set_index("subject")["label"]
    parts = pd.Series(assign_folds(pd.factorize(people)[0], PARTS, seed=1), people.index)
    outcomes: dict[str, list[bool]] = defaultdict(list)
    out.mkdir(parents=True, exist_ok=True)
    for part in range(PARTS):
        is_unseen, table = images["subject"].map(parts) == part, out / f"{part}.csv"
        images[~is_unseen].to_csv(table, index=False)
        run = "run", data, "--labels", table, "--out", out / str(part)
        subprocess.run([sys.executable, "-m", "ad_ray", *map(str, run)], check=True)
        predictor = Predictor(load_bundle(out / str(part)))
        images["truth"] = apply_task(images["label"].tolist(), predictor.index.card["task"])
        for (_, truth), rows in images[is_unseen].groupby(["subject", "truth"]):
            scans = [decode((data / path).read_bytes()) for path in rows["path"]]
            for name, copy in COPIES.items():
                outcomes[f"accepted: {name}"] += accepted(predictor, map(copy, scans))
            outcomes["foreign, accepted: negatives"] += accepted(
                predictor, (255 - s for s in scans)
            )
            passed = zip(scans, outcomes["accepted: PNG"][-len(scans) :], strict=True)
            slices = [predictor.prepare_scan([as_png(s)])[0] for s, passes in passed if passes]
            for level, questions in (("person", [slices]), ("slice", [[one] for one in slices])):
                for answer in predictor.predict_many(questions):
                    for group in ("all", truth):
                        outcomes[f"covered: {level}, {group}"].append(
                            truth in (answer.plausible or ())
                        )
        for name, strangers in foreign.items():
            outcomes[f"foreign, accepted: {name}"] += accepted(predictor, strangers)
    for name, verdicts in sorted(outcomes.items()):
        print(f"{name:<52}{np.mean(verdicts):8.2%} of {len(verdicts):,}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

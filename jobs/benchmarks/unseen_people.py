"""Real bundles on subjects that their runs never read: coverage, the input check, and steadiness.

python jobs/benchmarks/unseen_people.py DATA MANIFEST OUT SKULL_ON VOLUME

`ad-ray run` trains on half of the subjects in MANIFEST, and its bundle answers the others; twice.
MANIFEST has `path`, `label` and `subject`, with each subject's slices in their order.
SKULL_ON is a folder of JPEG slices with the skull, and VOLUME a skull-stripped NIfTI brain.
"""

import random
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import cv2
import nibabel
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_sample_images

from ad_ray.data.classes import apply_task
from ad_ray.data.folds import assign_folds
from ad_ray.data.formats.picture import decode
from ad_ray.errors import BadImageError
from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor, SliceInputs
from ad_ray.recipes.schema import AXIAL

PARTS = 2
COPIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "PNG": lambda image: image,
    "RGB": lambda image: np.dstack([image] * 3),
    "16-bit": lambda image: image.astype(np.uint16) * 257,
    "12-bit in 16": lambda image: image.astype(np.uint16) * 16,
    "128×128": lambda image: cv2.resize(image, (128, 128)),
    "half size": lambda image: cv2.resize(image, None, None, 0.5, 0.5, cv2.INTER_AREA),
    "double size": lambda image: cv2.resize(image, None, None, 2, 2, cv2.INTER_CUBIC),
}
RNG = np.random.default_rng(0)
# Of a subject's slices, as floats from 0 to 255.
ALTERATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{f"gamma {g}": partial(lambda g, x: 255 * (x / 255) ** g, g) for g in (0.5, 0.8, 1.25, 2)},
    **{f"blur {s}": partial(gaussian_filter, sigma=(0, s, s)) for s in (1, 2)},
    **{f"noise {s}": partial(lambda s, x: x + RNG.normal(0, s, x.shape), s) for s in (2, 5, 10)},
    **{f"gain {g}": partial(np.multiply, g) for g in (0.6, 1.1, 1.5)},
    "equalised": lambda x: np.array([cv2.equalizeHist(one.astype(np.uint8)) for one in x]),
}
# Of two subjects' slices, each from one end of the stack to the other.
REQUESTS: dict[str, Callable[[list[SliceInputs], list[SliceInputs]], list[SliceInputs]]] = {
    "one person, all slices": lambda one, _: one,
    **{
        f"one person, {n} at random": partial(lambda n, one, _: random.sample(one, n), n)
        for n in (2, 8, 16)
    },
    "two people, all slices": lambda one, other: one + other,
    "two people, 16 of each at random": lambda *two: [s for p in two for s in random.sample(p, 16)],
    "two people, 4 of each at random": lambda *two: [s for p in two for s in random.sample(p, 4)],
    "two people, one stray slice": lambda one, other: one + random.sample(other, 1),
    "two people, a lower and an upper half": lambda one, other: one[:16] + other[16:],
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


def risks(predictor: Predictor, slices: list[SliceInputs]) -> np.ndarray:
    """The subject's, and the mean of every fourth slice's own."""
    answers = predictor.predict_many([slices, *([one] for one in slices[::4])])
    subject, *each = (answer.decision.probability for answer in answers if answer.decision)
    return np.array([subject, np.mean(each)])


def steadiness(predictor: Predictor, scans: list[np.ndarray]) -> Iterator[tuple[str, float]]:
    """Shifts are of the subjects who are still answered."""
    usual = risks(predictor, predictor.check_and_preprocess({AXIAL: scans}))
    for name, alter in ALTERATIONS.items():
        altered = alter(np.array(scans, np.float32)).round().clip(0, 255).astype(np.uint8)
        try:
            slices = [predictor.check_and_preprocess({AXIAL: [image]})[0] for image in altered]
        except BadImageError:
            slices = []
        yield f"{name}: answered", (answered := bool(slices) and is_one(predictor, slices))
        if answered:
            shifts = risks(predictor, slices) - usual
            yield from zip((f"{name}: shift, person", f"{name}: shift, slice"), shifts, strict=True)


def is_one(predictor: Predictor, slices: list[SliceInputs]) -> bool:
    try:
        predictor.join_scans([[one] for one in slices], [""] * len(slices))
    except BadImageError:
        return False
    return True


def main(data: Path, manifest: Path, out: Path, skull_on: Path, volume: Path) -> None:
    images, foreign = pd.read_csv(manifest), foreign_images(skull_on, volume)
    subjects = images.drop_duplicates("subject").set_index("subject")["label"]
    parts = pd.Series(assign_folds(pd.factorize(subjects)[0], PARTS, seed=1), subjects.index)
    outcomes: dict[str, list[float]] = defaultdict(list)
    random.seed(0)
    out.mkdir(parents=True, exist_ok=True)
    for part in range(PARTS):
        is_unseen, table = images["subject"].map(parts) == part, out / f"{part}.csv"
        images.loc[~is_unseen, ["path", "label", "subject"]].to_csv(table, index=False)
        run = "run", data, "--labels", table, "--out", out / str(part)
        subprocess.run([sys.executable, "-m", "ad_ray", *map(str, run)], check=True)
        predictor = Predictor(load_bundle(out / str(part)))
        images["truth"] = apply_task(images["label"].tolist(), predictor.index.card["task"])
        stacks = []
        for (_, truth), rows in images[is_unseen].groupby(["subject", "truth"]):
            scans = [decode((data / path).read_bytes()) for path in rows["path"]]
            for name, copy in COPIES.items():
                outcomes[f"accepted: {name}"] += accepted(predictor, map(copy, scans))
            outcomes["foreign, accepted: negatives"] += accepted(
                predictor, (255 - s for s in scans)
            )
            passed = zip(scans, outcomes["accepted: PNG"][-len(scans) :], strict=True)
            slices = [predictor.prepare_scan([as_png(s)])[0] for s, passes in passed if passes]
            stacks.append(slices)
            for name, value in steadiness(predictor, scans):
                outcomes[name].append(value)
            for level, questions in (("person", [slices]), ("slice", [[one] for one in slices])):
                for answer in predictor.predict_many(questions):
                    for group in ("all", truth):
                        outcomes[f"covered: {level}, {group}"].append(
                            truth in (answer.plausible or ())
                        )
        for (name, mix), pair in product(REQUESTS.items(), pairwise(stacks)):
            outcomes[f"refused: {name}"].append(not is_one(predictor, mix(*pair)))
        for name, strangers in foreign.items():
            outcomes[f"foreign, accepted: {name}"] += accepted(predictor, strangers)
    for name, verdicts in sorted(outcomes.items()):
        print(f"{name:<52}{np.mean(verdicts):8.2%} of {len(verdicts):,}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

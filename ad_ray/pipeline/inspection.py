"""What could make a score on this data mislead: duplicates, its own split, and shortcuts."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ad_ray.data.duplicates import Pairs, closest_known, exact_duplicates, near_duplicates
from ad_ray.data.manifest import Source
from ad_ray.data.similarity import Likeness
from ad_ray.evaluation.shortcuts import try_shortcut

_FEWEST_IMAGES = 8


class Inspection(NamedTuple):
    summary: dict[str, Any]
    pairs: dict[str, Pairs]  # "exact", "near" and "split", as rows of the images.


def own_split(images: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, str]:
    """The data's own training rows, its held-out rows, and what it calls those."""
    name = "test" if (images["split"] == "test").any() else "validation"
    return np.flatnonzero(images["split"] == "train"), np.flatnonzero(images["split"] == name), name


def inspect(source: Source, images: pd.DataFrame, likeness: Likeness) -> Inspection:
    """`images` are the source's, with an empty `subject` where the people are unknown."""
    pairs, near_count, neighbour = {"exact": exact_duplicates(likeness)}, 0, None
    if len(likeness.first) >= _FEWEST_IMAGES:
        pairs["near"], near_count = near_duplicates(likeness)
        training, held_out, _ = own_split(images)
        if len(training) and len(held_out):
            pairs["split"] = closest_known(likeness, held_out, training)
            largest = images["label"].iloc[training].mode()[0]
            neighbour = {
                "accuracy": float(1 - differ(images, pairs["split"], "label").mean()),
                "baseline": float((images["label"].iloc[held_out] == largest).mean()),
            }
    repeats = [pairs[kind] for kind in ("exact", "near") if kind in pairs]
    duplicates = {"exact": len(pairs["exact"].one), "near": int(near_count)}
    for name, column in (("people", "subject"), ("classes", "label"), ("splits", "split")):
        duplicates[f"across_{name}"] = int(sum(differ(images, p, column).sum() for p in repeats))
    summary = {"duplicates": duplicates, "nearest_neighbour": neighbour}
    return Inspection({**summary, "shortcuts": _shortcuts(source, images)}, pairs)


def differ(images: pd.DataFrame, pairs: Pairs, column: str) -> np.ndarray:
    values = images[column].to_numpy()
    return values[pairs.one] != values[pairs.other]


def _shortcuts(source: Source, images: pd.DataFrame) -> dict[str, Any]:
    scans = [source.scans[path] for path in images["path"]]
    clues = {
        "image size": pd.DataFrame([(*scan.shape, 1, 1, 1)[:3] for scan in scans]),
        "file size": pd.DataFrame([scan.size for scan in scans]),
        "age": images[["age"]],
    }
    # A row a person, or else one person's many slices would count as so much evidence.
    unit = images["subject"].mask(images["subject"] == "", images["path"])
    label = images["label"].groupby(unit).first()
    found = {k: try_shortcut(clue.groupby(unit).median(), label) for k, clue in clues.items()}
    return {clue: result for clue, result in found.items() if result}


def warnings(summary: dict[str, Any]) -> Iterator[str]:
    """The findings that would still mislead when the data is split by person."""
    if pairs := summary["duplicates"]["across_people"]:
        yield (
            f"{pairs:,} pairs of duplicate images belong to two different people, who may be one. "
            "duplicates.csv lists them."
        )
    for clue, found in summary["shortcuts"].items():
        if found["is_shortcut"]:
            yield (
                f"A shortcut: {clue} alone tells {found['class']} from the rest, with an AUC of "
                f"{found['auc']:.2f}. A model can score that without looking at the disease."
            )

"""What could make a score on this data mislead: duplicates, its own split, and shortcuts."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ad_ray.data.identity.duplicates import Pairs, closest_known, exact_duplicates, near_duplicates
from ad_ray.data.identity.similarity import Likeness
from ad_ray.data.source import Source
from ad_ray.errors import UserError
from ad_ray.evaluation.shortcuts import try_age, try_category, try_shortcut
from ad_ray.evaluation.subgroups import CATEGORIES

_FEWEST_IMAGES = 8


class Inspection(NamedTuple):
    """The checks' findings, and the pairs of images that show them."""

    summary: dict[str, Any]
    pairs: dict[str, Pairs]  # "exact", "near" and "split", as rows of the images.

    @property
    def repeats(self) -> list[Pairs]:
        """The exact and the near duplicates."""
        return [self.pairs[kind] for kind in ("exact", "near") if kind in self.pairs]


def own_split(images: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the data's own training rows, its held-out rows, and the name of the latter."""
    name = "test" if (images["split"] == "test").any() else "validation"
    return np.flatnonzero(images["split"] == "train"), np.flatnonzero(images["split"] == name), name


def find_repeats(images: pd.DataFrame, likeness: Likeness) -> Inspection:
    """Find exact and near duplicates. Every command needs this part of `inspect`."""
    repeats = {"exact": exact_duplicates(likeness)}
    if len(likeness.first) >= _FEWEST_IMAGES:
        repeats["near"] = near_duplicates(likeness)
    scan = images["path"].to_numpy()
    return Inspection({}, {kind: pairs.between(scan) for kind, pairs in repeats.items()})


def inspect(source: Source, images: pd.DataFrame, likeness: Likeness) -> Inspection:
    """Look for duplicates, for leaks across the data's own split, and for shortcuts.

    `images` are the source's, with an empty `subject` where the subjects are unknown.
    """
    repeats, split, neighbour = find_repeats(images, likeness).pairs, {}, None
    training, held_out, _ = own_split(images)
    if len(training) and len(held_out) and len(likeness.first) >= _FEWEST_IMAGES:
        split["split"] = closest_known(likeness, held_out, training)
        neighbour = _score_neighbours(images, split["split"], training)
    summary = {
        "duplicates": _count_duplicates(images, repeats),
        "nearest_neighbour": neighbour,
        "shortcuts": _shortcuts(source, images),
    }
    return Inspection(summary, repeats | split)


def _score_neighbours(
    images: pd.DataFrame, pairs: Pairs, training: np.ndarray
) -> dict[str, float] | None:
    if (labels := images["label"]).nunique() < 2:
        return None
    return {
        "accuracy": float(1 - differ(images, pairs, "label").mean()),
        "baseline": float((labels.iloc[pairs.one] == labels.iloc[training].mode()[0]).mean()),
    }


def _count_duplicates(images: pd.DataFrame, repeats: dict[str, Pairs]) -> dict[str, int]:
    counts = {"exact": 0, "near": 0}
    counts |= {kind: pairs.count_repeats(len(images)) for kind, pairs in repeats.items()}
    for name, column in (("people", "subject"), ("classes", "label"), ("splits", "split")):
        crossing = {kind: differ(images, pairs, column) for kind, pairs in repeats.items()}
        if column == "label" and "near" in repeats:
            # A head looks much the same at its next visit, though its rating may have changed.
            crossing["near"] &= ~_across_visits(images, repeats["near"])
        counts[f"across_{name}"] = int(sum(map(np.sum, crossing.values())))
    return counts


def _across_visits(images: pd.DataFrame, pairs: Pairs) -> np.ndarray:
    is_named = (images["subject"] != "").to_numpy()[pairs.one]
    return is_named & ~differ(images, pairs, "subject") & differ(images, pairs, "visit")


def require_separate_subjects(images: pd.DataFrame, found: Inspection) -> None:
    """Refuse duplicates under two names, which could be trained on and then scored."""
    used = (images["left_out"] == "").to_numpy()
    for pairs in found.repeats:
        crossing = differ(images, pairs, "subject") & used[pairs.one] & used[pairs.other]
        if crossing.any():
            pair = images.iloc[[pairs.one[crossing][0], pairs.other[crossing][0]]]
            raise UserError(
                f"{' and '.join(pair['path'])} are the same picture, but belong to "
                f"{' and '.join(pair['subject'])}. Remove the copy, or give --labels that agree. "
                "ad-ray audit lists every such pair."
            )


def differ(images: pd.DataFrame, pairs: Pairs, column: str) -> np.ndarray:
    """Tell, for each pair, whether its two images differ in this column."""
    values = images[column].to_numpy()
    return values[pairs.one] != values[pairs.other]


def _shortcuts(source: Source, images: pd.DataFrame) -> dict[str, Any]:
    # A row a subject, or else one subject's slices and visits would count as so much evidence.
    # The rows are in the order of their hashes, so a subject's first is of a visit at random.
    unit = images["subject"].mask(images["subject"] == "", images["path"])
    visit = images[["visit", "label"]]
    is_chosen = (visit == visit.groupby(unit).transform("first")).all(axis=1)
    images, unit = (one[is_chosen].reset_index(drop=True) for one in (images, unit))
    scans = [source.scans[path] for path in images["path"]]
    clues = {
        "image size": pd.DataFrame([(*scan.shape, 1, 1, 1)[:3] for scan in scans]),
        "file size": pd.DataFrame([scan.size for scan in scans]),
    }
    label = images["label"].groupby(unit).first()
    found = {k: try_shortcut(clue.groupby(unit).median(), label) for k, clue in clues.items()}
    found["age"] = try_age(images["age"].groupby(unit).median(), label)
    found |= {key: try_category(images[key].groupby(unit).first(), label) for key in CATEGORIES}
    return {clue: result for clue, result in found.items() if result}


def warnings(summary: dict[str, Any]) -> Iterator[str]:
    """Describe the findings that would still mislead when the data is split by subject."""
    if pairs := summary["duplicates"]["across_people"]:
        yield (
            f"Pairs of duplicate images that belong to two people, who may be one: {pairs:,}. "
            "duplicates.csv lists them."
        )
    for clue, found in summary["shortcuts"].items():
        if found["is_shortcut"]:
            yield (
                f"A shortcut: {clue} alone tells {found['class']} from the rest, with an AUC of "
                f"{found['auc']:.2f}. A model can score that without looking at the disease."
            )

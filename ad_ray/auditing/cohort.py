"""Who is in the data, and what became of every scan that was found."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ad_ray.data.classes import apply_task, ordered, possible_tasks
from ad_ray.data.labelling import LeftOut
from ad_ray.data.source import Source
from ad_ray.data.tables.numbers import number_in
from ad_ray.evaluation.subgroups import CATEGORIES
from ad_ray.report.quality import QualityRow

_MMSE_COLUMNS = ("mmse", "mmscore", "mmse_total", "mmsetotal")
_BEST_MMSE = 30


def describe_cohort(source: Source, images: pd.DataFrame) -> dict[str, Any] | None:
    """Return `cohort` for audit.json, or None if the subjects are unknown.

    It describes `everyone`, and under `classes` each class, and each that a task merges them into.
    """
    if (images["subject"] == "").any():
        return None
    visits = images.assign(mmse=_mmse(source, images)).sort_values(["age", "visit", "label"])
    visits = visits.drop_duplicates(["subject", "visit", "label", "age"])
    labels = visits["label"].tolist()
    classes: dict[str, Any] = {}
    for task in (None, *possible_tasks(labels)):
        merged = pd.Series(apply_task(labels, task), visits.index)
        classes |= {name: _describe(visits[merged == name]) for name in ordered(merged)}
    return {"everyone": _describe(visits), "classes": classes}


def _mmse(source: Source, images: pd.DataFrame) -> pd.Series:
    """Cohorts write a missing score as -1 or 99, which is no score."""
    if not (columns := source.table.filter(_MMSE_COLUMNS)).size:
        return pd.Series(math.nan, images.index)
    scores = images["path"].map(columns.iloc[:, 0].map(number_in)).astype(float)
    return scores.where(scores.between(0, _BEST_MMSE))


def _describe(visits: pd.DataFrame) -> dict[str, Any]:
    """Each subject counts once, as they were at the first of these visits."""
    first = visits.drop_duplicates("subject")
    described: dict[str, Any] = {"people": len(first), "visits": len(visits)}
    for key in ("age", "mmse"):
        if len(values := first[key].dropna()):
            summary = values.agg(["mean", "min", "max"]).to_dict()
            spread = values.std() if len(values) > 1 else None
            described[key] = {"known": len(values), **summary, "sd": spread}
    for key in CATEGORIES:
        if counts := Counter(sorted(first[key][first[key] != ""])):
            described[key] = dict(counts)
    return described


def trace_flow(
    source: Source, images: pd.DataFrame, left_out: Sequence[LeftOut], quality: Sequence[QualityRow]
) -> dict[str, Any]:
    """Return `flow` for audit.json. Each scan that was found is in exactly one of its counts.

    Args:
        images: Those that are used.
    """
    reasons = {one.name: one.reason for one in reversed(left_out) if one.kind == "file"}
    reasons |= {row.path: "being refused by quality control" for row in quality if row.reason}
    used = set(images["path"])
    copies = {scan.path for subject in source.augmented for scan in subject.scans}
    # A subject who is left out is listed once, and not scan by scan.
    people = Counter(one.reason for one in left_out if one.kind == "person")
    with_people = "; ".join(
        f"{count:,} {'person' if count == 1 else 'people'} {reason}"
        for reason, count in people.items()
    )
    others = Counter(
        reasons.get(path, f"belonging to {with_people}")
        for path in sorted(source.found.keys() - used - copies)
    )
    return {
        "files": sum(source.found.values()),
        "scans": len(source.found),
        "left_out": dict(others),
        "copies": len(copies),
        "used": len(used),
    }

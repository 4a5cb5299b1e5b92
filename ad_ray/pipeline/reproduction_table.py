"""The table of `reproduce`, from whichever of its runs have finished."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ad_ray.data.similarity import THUMBNAIL
from ad_ray.evaluation.nearest_neighbour import nearest_neighbour_logits
from ad_ray.evaluation.summary import Scored
from ad_ray.pipeline.audit import Audit
from ad_ray.pipeline.held_out import count_overlap, leak_warning
from ad_ray.pipeline.plan import Study
from ad_ray.pipeline.workshop import Workshop
from ad_ray.recipes.loading import load_recipes
from ad_ray.recipes.schema import Protocol, Variant
from ad_ray.report.page import render_reproduction
from ad_ray.storage import write_bytes, write_csv
from ad_ray.training.protocols import paper_split, subject_split

# A column's protocol, and whether its diagnoses are shuffled.
COLUMNS = {
    "paper": (Protocol.PAPER, False),
    "shuffled": (Protocol.PAPER, True),
    "unseen": (Protocol.SUBJECT, False),
}
# Each figure of a line, and its place in the metrics.json of that line's runs.
_FIGURES = {
    "paper_accuracy": "paper slice accuracy",
    "paper_real_accuracy": "paper real_slice accuracy",
    "shuffled_accuracy": "shuffled slice accuracy",
    "unseen_accuracy": "unseen slice accuracy",
    "unseen_accuracy_low": "unseen slice intervals accuracy 0",
    "unseen_accuracy_high": "unseen slice intervals accuracy 1",
    "unseen_baseline": "unseen baseline slice accuracy",
    "unseen_auc": "unseen subject auc",
    "unseen_auc_low": "unseen subject intervals auc 0",
    "unseen_auc_high": "unseen subject intervals auc 1",
}

Line = dict[str, Any]


@dataclass(frozen=True)
class Row:
    name: str
    paper: str
    variant: Variant
    is_comparison: bool
    runs: dict[str, Path]  # By column.


def control_row(workshop: Workshop, study: Study) -> Line:
    """Nearest neighbour on thumbnails, under a random 80/20 slice split and over people."""
    (plain,) = load_recipes(["tissue-linear"], ["task=four-stage", "paper.validation_share=0"])
    task, images = study.choose_task(plain, workshop.audit)[0], workshop.tensor(THUMBNAIL)
    metrics: dict[str, Any] = {}
    for column, (protocol, shuffled) in COLUMNS.items():
        arm = replace(study, protocol=protocol, shuffled=shuffled)
        cohort = arm.make_cohort(workshop.audit.usable, task)
        levels: tuple[str, ...] = ("subject", "slice")
        if protocol is Protocol.PAPER:
            splits, levels = [paper_split(plain, cohort, images, np.zeros(len(images)))], ("slice",)
        else:
            splits = [subject_split(plain, cohort, images, fold) for fold in range(cohort.folds)]
        rows = np.concatenate([split.test for split in splits])
        logits = np.vstack(
            [nearest_neighbour_logits(images, s, len(cohort.classes)) for s in splits]
        )
        scored = Scored(cohort.classes, cohort.label[rows], cohort.person[rows], logits[None])
        metrics[column] = {
            **scored.summarize(levels, cohort.seed),
            "baseline": scored.summarize_baseline(levels, cohort.seed),
            "warning": leak_warning(count_overlap(splits[0])),
            "task": task,
            "overrides": [],
        }
    return _line("nearest-neighbour", None, metrics, [])


def _line(name: str, claim: float | None, metrics: dict[str, Any], not_run: list[str]) -> Line:
    def look_up(place: str) -> float | None:
        found: Any = metrics
        for key in place.split():
            found = found and (found[int(key)] if key.isdigit() else found.get(key))
        return found if isinstance(found, float) else None

    changed = [f"{c}: {' '.join(m['overrides'])}" for c, m in metrics.items() if m["overrides"]]
    leaking = metrics.get("paper") or metrics.get("shuffled") or {}
    return {
        "recipe": name,
        "task": next((m["task"] for m in metrics.values()), None),
        "claim": claim,
        **{figure: look_up(place) for figure, place in _FIGURES.items()},
        "changed": "; ".join(changed),
        "not_run": " ".join(not_run),
        "warning": leaking.get("warning", ""),
    }


def write_table(out: Path, rows: Sequence[Row], control: Line, audit: Audit) -> str:
    """Writes the table, the figure and the page; returns the table as text."""
    lines = []
    for row in rows:
        metrics = {
            column: json.loads((path / "metrics.json").read_bytes())
            for column, path in row.runs.items()
            if (path / "report.html").exists()
        }
        if metrics or not row.is_comparison:
            not_run = [column for column in row.runs if column not in metrics]
            lines.append(_line(row.name, row.variant.claim, metrics, not_run))
    lines.append(control)
    write_csv(out / "reproduction.csv", control, (list(line.values()) for line in lines))
    page, figure = render_reproduction(lines, audit.summary)
    write_bytes(out / "reproduction.svg", figure.encode())
    write_bytes(out / "report.html", page.encode())

    shown = ["claim", "paper_accuracy", "shuffled_accuracy", "unseen_accuracy", "unseen_auc"]
    table = pd.DataFrame(lines).set_index("recipe").rename_axis(None)
    table = table[shown].astype(float).join(table.loc[:, table.any()].filter(["changed"]))
    return f"{table.to_string(na_rep='', float_format='{:.3f}'.format)}\n{control['warning']}"

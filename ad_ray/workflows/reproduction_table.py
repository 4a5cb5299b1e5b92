"""The table of `reproduce`, from whichever of its runs have finished."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import Audit
from ad_ray.data.manifest import COVARIATES
from ad_ray.evaluation.nearest_neighbour import nearest_neighbour_logits
from ad_ray.evaluation.subgroups import AGED_60_OR_MORE, subgroup_scores
from ad_ray.evaluation.summary import Scored
from ad_ray.preprocessing.steps import THUMBNAIL
from ad_ray.recipes.loading import load_recipes
from ad_ray.recipes.schema import Protocol, Task, Variant
from ad_ray.report.page import render_reproduction
from ad_ray.runs.outputs.collect import count_overlap, leak_warning
from ad_ray.runs.outputs.held_out import BOTH_LEVELS
from ad_ray.runs.plan import RunConfig
from ad_ray.runs.workshop import Workshop
from ad_ray.storage import Location, write_bytes, write_csv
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
_AT_60_OR_MORE = "unseen_auc_60_or_more"

_PRINTED = {
    "claim": "claim",
    "paper_accuracy": "paper",
    "shuffled_accuracy": "shuffled",
    "unseen_accuracy": "unseen",
    "unseen_auc": "unseen AUC",
    _AT_60_OR_MORE: "at 60+",
}

Line = dict[str, Any]


@dataclass(frozen=True)
class Row:
    name: str
    paper: str
    variant: Variant
    is_comparison: bool
    runs: dict[str, Location]  # By column.


def control_row(workshop: Workshop, config: RunConfig) -> Line:
    """Nearest neighbour on thumbnails, under a random 80/20 slice split and over subjects."""
    (plain,) = load_recipes(["tissue-linear"], ["paper.validation_share=0"])
    plain = plain.model_copy(update={"task": Task.FOUR_STAGE})
    task, images = config.choose_task(plain, workshop.audit)[0], workshop.tensor(THUMBNAIL)
    metrics: dict[str, Any] = {}
    for column, (protocol, shuffled) in COLUMNS.items():
        arm = replace(config, protocol=protocol, shuffled=shuffled)
        cohort = arm.make_cohort(workshop.audit.usable, task)
        levels: tuple[str, ...] = BOTH_LEVELS
        if protocol is Protocol.PAPER:
            splits, levels = [paper_split(plain, cohort, images, np.zeros(len(images)))], ("slice",)
        else:
            splits = [subject_split(plain, cohort, images, fold) for fold in range(cohort.folds)]
        rows = np.concatenate([split.test for split in splits])
        logits = np.vstack(
            [nearest_neighbour_logits(images, s, len(cohort.classes)) for s in splits]
        )
        scored = Scored(cohort.classes, cohort.label[rows], cohort.subject[rows], logits[None])
        metrics[column] = {
            **scored.summarize(levels, cohort.seed),
            "baseline": scored.summarize_baseline(levels, cohort.seed),
            "warning": leak_warning(count_overlap(splits[0])),
            "task": task,
            "overrides": [],
        }
        if protocol is Protocol.SUBJECT:
            covariates = workshop.audit.usable[COVARIATES].iloc[rows]
            metrics[column]["groups"] = subgroup_scores(scored, covariates, cohort.seed)
    return _line("nearest-neighbour", None, metrics)


def _line(name: str, claim: float | None, metrics: dict[str, Any]) -> Line:
    def look_up(place: str) -> float | None:
        found: Any = metrics
        for key in place.split():
            found = found and (found[int(key)] if key.isdigit() else found.get(key))
        return found if isinstance(found, float) else None

    changed = [f"{c}: {' '.join(m['overrides'])}" for c, m in metrics.items() if m["overrides"]]
    leaking = metrics.get("paper") or metrics.get("shuffled") or {}
    by_age = metrics.get("unseen", {}).get("groups", {}).get("age", {})
    return {
        "recipe": name,
        "task": next((m["task"] for m in metrics.values()), None),
        "claim": claim,
        **{figure: look_up(place) for figure, place in _FIGURES.items()},
        "changed": "; ".join(changed),
        "not_run": "",
        "obstacle": "",
        "warning": leaking.get("warning", ""),
        _AT_60_OR_MORE: by_age.get(AGED_60_OR_MORE, {}).get("auc"),
    }


@dataclass(frozen=True)
class Table:
    out: Location
    rows: Sequence[Row]
    control: Line
    audit: Audit
    obstacles: dict[Location, str] = field(default_factory=dict)  # Why a run cannot be done.

    def write(self) -> str:
        """Writes the CSV file, the figure and the page; returns the table as text."""
        lines = [*filter(None, map(self._line_of, self.rows)), self.control]
        write_csv(self.out / "reproduction.csv", self.control, ([*line.values()] for line in lines))
        page, figure = render_reproduction(lines, self.audit.summary)
        write_bytes(self.out / "reproduction.svg", figure.encode())
        write_bytes(self.out / "report.html", page.encode())

        names = [line["recipe"] + "*" * bool(line["changed"]) for line in lines]
        table = pd.DataFrame(lines, names)[list(_PRINTED)].astype(float).rename(columns=_PRINTED)
        text = table.to_string(na_rep="-", float_format="{:.3f}".format)
        changed = "\n* Changed with --set." * any(line["changed"] for line in lines)
        return f"{text}{changed}\n{self.control['warning']}"

    def _line_of(self, row: Row) -> Line | None:
        metrics = {
            column: json.loads((path / "metrics.json").read_bytes())
            for column, path in row.runs.items()
            if (path / "report.html").exists()
        }
        obstacles = {self.obstacles[path] for path in row.runs.values() if path in self.obstacles}
        if row.is_comparison and not (metrics or obstacles):
            return None
        return {
            **_line(row.name, row.variant.claim, metrics),
            "not_run": " ".join(column for column in row.runs if column not in metrics),
            "obstacle": " ".join(sorted(obstacles)),
        }

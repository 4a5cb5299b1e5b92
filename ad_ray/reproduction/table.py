"""The table of `reproduce`, from whichever of its runs have finished."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ad_ray.auditing.audit import Audit
from ad_ray.evaluation.subgroups import AGED_60_OR_MORE
from ad_ray.report.page import render_reproduction
from ad_ray.reproduction.experiments import Experiment
from ad_ray.storage import Location, write_bytes, write_csv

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

Line = dict[str, Any]  # A row of reproduction.csv.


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
class ReproductionTable:
    """Each paper's claim beside the scores of its runs, which are read from their folders."""

    out: Location
    experiments: Sequence[Experiment]
    control: dict[str, dict[str, Any]]  # The nearest neighbour's scores, by column.
    audit: Audit
    obstacles: dict[Location, str] = field(default_factory=dict)  # Why a run cannot be done.

    def write(self) -> str:
        """Write the CSV file, the figure and the page, and return the table as text."""
        control = _line("nearest-neighbour", None, self.control)
        lines = [*filter(None, map(self._line_of, self.experiments)), control]
        write_csv(self.out / "reproduction.csv", control, ([*line.values()] for line in lines))
        page, figure = render_reproduction(lines, self.audit.summary)
        write_bytes(self.out / "reproduction.svg", figure.encode())
        write_bytes(self.out / "report.html", page.encode())

        names = [line["recipe"] + "*" * bool(line["changed"]) for line in lines]
        table = pd.DataFrame(lines, names)[list(_PRINTED)].astype(float).rename(columns=_PRINTED)
        text = table.to_string(na_rep="-", float_format="{:.3f}".format)
        changed = "\n* Changed with --set." * any(line["changed"] for line in lines)
        return f"{text}{changed}\n{control['warning']}"

    def _line_of(self, experiment: Experiment) -> Line | None:
        metrics = {
            column: json.loads((path / "metrics.json").read_bytes())
            for column, path in experiment.folders.items()
            if (path / "report.html").exists()
        }
        obstacles = {
            self.obstacles[path] for path in experiment.folders.values() if path in self.obstacles
        }
        if experiment.is_comparison and not (metrics or obstacles):
            return None
        return {
            **_line(experiment.name, experiment.variant.claim, metrics),
            "not_run": " ".join(column for column in experiment.folders if column not in metrics),
            "obstacle": " ".join(sorted(obstacles)),
        }

"""Self-contained HTML pages."""

import os
import tempfile
from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

from ad_ray.evaluation.summary import Predictions
from ad_ray.recipes.schema import Recipe
from ad_ray.report.findings import findings
from ad_ray.report.headlines import audit_size, headline
from ad_ray.report.pictures import Example, Illustrations
from ad_ray.report.publication.content import Publication
from ad_ray.report.rendering import render
from ad_ray.report.wording import on_adjustment


class ReportContent(NamedTuple):
    """The results that a report shows."""

    metrics: dict[str, Any]  # The content of metrics.json.
    audit: dict[str, Any]  # The content of audit.json.
    notes: list[str]
    recipes: Sequence[Recipe]
    predictions: Predictions


class Provenance(NamedTuple):
    """What it takes to repeat a result."""

    command: str
    versions: dict[str, str]
    data_fingerprint: str  # Empty where no scans were read.


class Report(NamedTuple):
    page: str
    figures: dict[str, str]  # SVG, by name.


def render_report(
    content: ReportContent,
    illustrations: Illustrations,
    provenance: Provenance,
    publication: Publication,
) -> Report:
    """Render the page of a run, an ensemble, a sweep or an evaluation, and its figures."""
    metrics = content.metrics
    draw, classes = import_figures(), metrics["classes"]
    level = "subject" if "subject" in metrics else "slice"
    label, _, probabilities = content.predictions.at(level)
    cautions = {
        "Synthetic phantoms.": metrics["synthetic"],
        "Paper's protocol, not unseen people.": level == "slice",
    }
    svg = partial(draw.as_svg, " ".join(text for text, applies in cautions.items() if applies))
    figures = {
        "roc": svg(draw.roc, classes, label, probabilities),
        "precision-recall": svg(draw.precision_recall, classes, label, probabilities),
        "confusion": svg(draw.confusion, classes, metrics[level]["confusion"]),
        "calibration": svg(draw.calibration, classes, label, probabilities),
    }
    wide = {
        f"learning-{name}": partial(draw.learning_curves, member["folds"])
        for name, member in metrics.get("members", {}).items()
        if member["folds"][0]["epochs"]
    }
    if "false_alarms" in metrics.get("age", {}):
        wide["age"] = partial(draw.flagged_by_age, metrics["age"])
    if "sweep" in metrics:
        wide["sweep"] = partial(draw.sweep, metrics["sweep"])
    if illustrations.projections:
        wide["views"] = partial(draw.projections, classes, *illustrations.projections)
    figures |= {name: svg(figure) for name, figure in wide.items()}
    page = render(
        "report.html",
        verdict=headline(metrics),
        metrics=metrics,
        data=content.audit,
        notes=content.notes,
        recipes=[recipe.model_dump(mode="json") for recipe in content.recipes],
        figures=figures,
        narrow={name: svg(partial(figure, narrow=True)) for name, figure in wide.items()},
        examples=illustrations.examples,
        evidence_maps=illustrations.evidence_maps,
        provenance=provenance,
        publication=publication,
        on_adjustment=on_adjustment(metrics),
    )
    return Report(page, figures)


def render_audit(data: dict[str, Any], examples: dict[str, list[Example]], command: str) -> str:
    """Render the page of an audit. `data` is the content of audit.json."""
    values = {"findings": findings(data), "examples": examples, "command": command}
    return render("audit.html", data=data, size=audit_size(data), **values)


def render_reproduction(lines: list[dict[str, Any]], data: dict[str, Any]) -> tuple[str, str]:
    """Render the page of `reproduce`, and its figure as an SVG file.

    Args:
        lines: The rows of reproduction.csv, with the nearest-neighbour control last.
        data: The content of audit.json.
    """
    caption = "Synthetic phantoms. " * data["synthetic"] + lines[-1]["warning"]
    draw = import_figures()
    wide, narrow = (draw.as_svg(caption, draw.claims, lines, each) for each in (False, True))
    return render("reproduction.html", lines=lines, data=data, wide=wide, narrow=narrow), wide


def import_figures() -> ModuleType:
    """On import Matplotlib makes folders in the user's home, and reads their style from it."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, MPLCONFIGDIR=folder):
        from ad_ray.report import figures
    return figures

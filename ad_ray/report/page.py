"""One self-contained HTML page."""

import os
import tempfile
from collections.abc import Sequence
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from ad_ray.inference.bundle import NOTICE
from ad_ray.recipes.schema import Recipe


def verdict(metrics: dict[str, Any]) -> str:
    people, baseline = metrics["subject"], metrics["baseline"]
    low, high = people["intervals"]["auc"]
    judgement = "better than chance" if low > 0.5 else "not shown to be better than chance"
    who = "synthetic phantoms" if metrics["synthetic"] else "people"
    return (
        f"On {people['count']:,} {who} that the models never saw, the AUC "
        f"({metrics['auc_of']}) is {people['auc']:.2f}, with a "
        f"{metrics['intervals']['confidence']:.0%} interval of {low:.2f}–{high:.2f}: {judgement}. "
        f"Accuracy is {people['accuracy']:.0%}; always answering {baseline['class']} "
        f"gives {baseline['subject']['accuracy']:.0%}."
    )


def render_report(
    metrics: dict[str, Any],
    data: dict[str, Any],
    notes: list[str],
    recipes: Sequence[Recipe],
    person_label: np.ndarray,
    by_person: np.ndarray,
) -> str:
    figures = _import_figures()
    environment = Environment(
        loader=PackageLoader("ad_ray.report"), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("report.html").render(
        notice=NOTICE,
        verdict=verdict(metrics),
        metrics=metrics,
        data=data,
        notes=notes,
        recipes=[recipe.model_dump(mode="json") for recipe in recipes],
        roc=figures.roc(metrics["classes"], person_label, by_person),
        confusion=figures.confusion(metrics["classes"], metrics["subject"]["confusion"]),
        curves={
            name: figures.learning_curves(member["folds"])
            for name, member in metrics["members"].items()
            if member["folds"][0]["epochs"]
        },
    )


def _import_figures() -> ModuleType:
    """On import Matplotlib makes folders in the user's home, and reads their style from it."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, MPLCONFIGDIR=folder):
        from ad_ray.report import figures
    return figures

"""Self-contained HTML pages."""

import base64
import os
import tempfile
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from ad_ray.evaluation.summary import Scored
from ad_ray.inference.bundle import NOTICE
from ad_ray.recipes.schema import Recipe


class Picture(NamedTuple):
    png: bytes
    label: str
    answer: str
    probability: float


class Views(NamedTuple):
    points: dict[str, np.ndarray]  # By method.
    label: np.ndarray
    person: np.ndarray


class Illustrations(NamedTuple):
    """The parts of a report that need the scans."""

    galleries: dict[str, list[Picture]]
    views: Views


def verdict(metrics: dict[str, Any]) -> str:
    if "sweep" in metrics:
        return f"{_on_a_sweep(metrics['sweep'])} {_on_unseen_people(metrics)}"
    return _on_unseen_people(metrics) if "subject" in metrics else _on_a_papers_split(metrics)


def _on_a_sweep(sweep: dict[str, Any]) -> str:
    winner = sweep["trials"][sweep["winner"]]
    gain, low, high = (winner[f"balanced_accuracy_gain{end}"] for end in ("", "_low", "_high"))
    ranked = f"Of {len(sweep['trials'])} trials, {sweep['names'][sweep['winner']]} ranks first"
    ranked += f" on {sweep['ranking_people']:,} people set aside for the choice"
    if not sweep["winner"]:
        return f"{ranked}: no change to the recipe is shown to be better than noise."
    text = f"{ranked}. On the others its balanced accuracy is {winner['balanced_accuracy']:.1%}"
    if not sweep["has_enough_people"]:
        return f"{text}, but there are too few people to tell a gain from noise."
    if gain is None:
        return f"{text}; the trial with no strategy failed, so there is no comparison."
    judgement = "better than noise" if low > 0 else "worse" if high < 0 else "no better than noise"
    return (
        f"{text}, {100 * gain:+.1f} points against none (paired interval {100 * low:+.1f} to "
        f"{100 * high:+.1f}): {judgement}."
    )


def _on_unseen_people(metrics: dict[str, Any]) -> str:
    people, baseline = metrics["subject"], metrics["baseline"]
    low, high = people["intervals"]["auc"]
    judgement = "better than chance" if low > 0.5 else "not shown to be better than chance"
    who = "synthetic phantoms" if metrics["synthetic"] else "people"
    return (
        f"On {people['count']:,} {who} that the models never saw, the AUC "
        f"({metrics['auc_of']}) is {people['auc']:.2f}, with a "
        f"{metrics['intervals']['confidence']:.0%} interval of {low:.2f}–{high:.2f}: {judgement}. "
        f"Accuracy is {people['accuracy']:.0%}; always answering {baseline['class']} "
        f"gives {baseline['subject']['accuracy']:.0%}.{_beside_the_best_member(metrics)}"
    )


def _beside_the_best_member(metrics: dict[str, Any]) -> str:
    if not (best := metrics["ensemble"].get("best_member")):
        return ""
    low, high = best["interval"]
    judgement = "better" if low > 0 else "worse" if high < 0 else "not shown to be better"
    return (
        f" The best member, {best['name']}, has an AUC of "
        f"{metrics['members'][best['name']]['subject']['auc']:.2f} alone; the ensemble is "
        f"{judgement} ({best['auc_gain']:+.3f}, interval {low:+.3f} to {high:+.3f})."
    )


def _on_a_papers_split(metrics: dict[str, Any]) -> str:
    tested = metrics["slice"]
    text = f"Accuracy on {tested['count']:,} test images is {tested['accuracy']:.1%}"
    if real := metrics.get("real_slice"):
        text += f", and {real['accuracy']:.1%} on the {real['count']:,} that are not synthetic"
    if metrics["shuffled"]:
        text += ", with the diagnoses shuffled between people"
    elif metrics["claim"]:
        text += f"; the paper claims {metrics['claim']:.2%}"
    return f"{text}. {metrics['warning']}"


def render_report(
    metrics: dict[str, Any],
    data: dict[str, Any],
    notes: list[str],
    recipes: Sequence[Recipe],
    scored: Scored,
    illustrations: Illustrations | None,
) -> str:
    figures, classes = _import_figures(), metrics["classes"]
    level = "subject" if "subject" in metrics else "slice"
    label, _, probabilities = scored.at(level)
    return _render(
        "report.html",
        verdict=verdict(metrics),
        metrics=metrics,
        data=data,
        notes=notes,
        recipes=[recipe.model_dump(mode="json") for recipe in recipes],
        roc=figures.roc(classes, label, probabilities),
        precision_recall=figures.precision_recall(classes, label, probabilities),
        confusion=figures.confusion(classes, metrics[level]["confusion"]),
        curves={
            name: figures.learning_curves(member["folds"])
            for name, member in metrics["members"].items()
            if member["folds"][0]["epochs"]
        },
        sweep_figure="sweep" in metrics and figures.sweep(metrics["sweep"]),
        galleries=illustrations and illustrations.galleries,
        views=illustrations and figures.views(classes, *illustrations.views),
    )


def render_reproduction(lines: list[dict[str, Any]], data: dict[str, Any]) -> tuple[str, str]:
    """The page, and its figure as an SVG file."""
    caption = "Synthetic phantoms. " * data["synthetic"] + lines[-1]["warning"]
    figure = _import_figures().claims(lines, caption)
    return _render("reproduction.html", lines=lines, data=data, figure=figure), figure


def _render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("ad_ray.report"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template(template).render(notice=NOTICE, **values)


def _import_figures() -> ModuleType:
    """On import Matplotlib makes folders in the user's home, and reads their style from it."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, MPLCONFIGDIR=folder):
        from ad_ray.report import figures
    return figures

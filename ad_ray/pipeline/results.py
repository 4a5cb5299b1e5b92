"""From finished folds to predictions, scores, the bundle and the report."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ad_ray.evaluation.intervals import CONFIDENCE, RESAMPLES
from ad_ray.evaluation.metrics import auc_classes
from ad_ray.inference.bundle import NOTICE, write_bundle
from ad_ray.pipeline import illustrations
from ad_ray.pipeline.held_out import HeldOut, collect_held_out
from ad_ray.pipeline.plan import Plan
from ad_ray.pipeline.workshop import Workshop
from ad_ray.report.page import render_report, verdict
from ad_ray.storage import write_bytes, write_csv, write_json

_SHUFFLED = "A control: the diagnoses were shuffled between the people, and mean nothing."


def _small_classes(plan: Plan) -> dict[str, int]:
    """Classes that cannot have a person in every fold."""
    counts = zip(plan.cohort.classes, np.bincount(plan.cohort.person_label).tolist(), strict=True)
    return {name: count for name, count in counts if count < plan.study.folds}


def small_class_notes(plan: Plan) -> list[str]:
    merges = {"ModerateDemented": "merge it with --task three-stage, or "}
    return [
        f"{name} has {count} {'person' if count == 1 else 'people'}, too few to score on its own. "
        f"It is kept, but its scores mean little; {merges.get(name, '')}add people."
        for name, count in _small_classes(plan).items()
    ]


def write_results(plan: Plan, workshop: Workshop) -> str:
    """Returns the verdict. The report is written last, so a folder that has it is whole."""
    out, seed, audit = plan.folder.path, plan.cohort.seed, workshop.audit
    results = {r: [files.load_result() for files in plan.files(r)] for r in plan.recipes}
    held_out = collect_held_out(plan, workshop, results)
    _write_predictions(out, held_out)

    scores = held_out.scored.summarize(held_out.levels, seed)
    members = {
        recipe.name: {
            **(held_out.member(i).summarize(held_out.levels, seed) if len(results) > 1 else scores),
            "folds": [asdict(fold.history) for fold in folds],
        }
        for i, (recipe, folds) in enumerate(results.items())
    }
    facts = {
        "protocol": plan.study.protocol,
        **held_out.facts,
        **_describe(plan, audit.summary["synthetic"]),
        **scores,
        "baseline": held_out.scored.summarize_baseline(held_out.levels, seed),
    }
    steps = sum(fold.history.steps for folds in results.values() for fold in folds)
    metrics = {**facts, "training": {"steps": steps}, "members": members}
    write_json(out / "metrics.json", metrics)

    weights = {recipe: [fold.weights for fold in folds] for recipe, folds in results.items()}
    write_bundle(out / "model", plan.cohort.classes, weights, _card(plan, facts))

    page = render_report(
        metrics,
        audit.summary,
        [_SHUFFLED] * plan.study.shuffled + audit.summary["notes"] + small_class_notes(plan),
        plan.recipes,
        held_out.scored,
        illustrations.gallery(workshop, held_out, results),
        illustrations.views(plan, workshop),
    )
    write_bytes(out / "report.html", page.encode())
    return verdict(metrics)


def _describe(plan: Plan, synthetic: bool) -> dict[str, Any]:
    classes = plan.cohort.classes
    controls = auc_classes(classes)
    return {
        "synthetic": synthetic,
        "shuffled": plan.study.shuffled,
        "overrides": plan.study.overrides,
        "task": plan.task,
        "classes": classes,
        "too_few_people": _small_classes(plan),
        "folds": plan.folds,
        "seed": plan.cohort.seed,
        "auc_of": f"{classes[controls[0]]} against the rest"
        if len(controls) == 1
        else "each class against the rest, averaged",
        "intervals": {"confidence": CONFIDENCE, "resamples": RESAMPLES, "over": "people"},
    }


def _card(plan: Plan, facts: dict[str, Any]) -> dict[str, Any]:
    if plan.by_people:
        holds = "The fold models, averaged with equal weights; not a refit on everyone."
        scores = "Cross-validated: each person was scored by the models that never saw them."
    else:
        holds, scores = "The one model trained on the paper's split.", facts["warning"]
    cautions = [scores] * (not plan.by_people) + [_SHUFFLED] * plan.study.shuffled
    return {
        "notice": " ".join([NOTICE, *cautions]),
        "holds": holds,
        "scores": scores,
        "calibrated": False,
        "members": [recipe.name for recipe in plan.recipes],
        **facts,
    }


def _write_predictions(out: Path, held_out: HeldOut) -> None:
    names = {"slice": "predictions.csv", "subject": "subjects.csv"}
    for level in held_out.levels:
        rows = held_out.table
        if level == "subject":
            rows = rows.groupby(held_out.scored.person).first().drop(columns="path")
        probabilities = pd.DataFrame(held_out.scored.at(level)[2], columns=held_out.scored.classes)
        # The long warning goes last, after the probabilities.
        table = rows.drop(columns="warning", errors="ignore").join(probabilities.add_prefix("p_"))
        table = table.join(rows.filter(["warning"])).sort_values(list(rows.columns))
        write_csv(out / names[level], table.columns, table.itertuples(index=False))

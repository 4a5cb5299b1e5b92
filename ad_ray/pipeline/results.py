"""From finished folds to predictions, scores, the bundle and the report."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ad_ray.data.folds import Cohort
from ad_ray.evaluation.metrics import auc_classes
from ad_ray.evaluation.pooling import person_probabilities, slice_probabilities
from ad_ray.evaluation.summary import CONFIDENCE, RESAMPLES, summarize, summarize_baseline
from ad_ray.inference.bundle import NOTICE, write_bundle
from ad_ray.pipeline.audit import Audit
from ad_ray.pipeline.reporter import Reporter
from ad_ray.pipeline.run_folder import RunFolder
from ad_ray.report.page import render_report, verdict
from ad_ray.storage import write_bytes, write_csv, write_json
from ad_ray.training.checkpoints import FoldResult
from ad_ray.training.cross_validation import Plan


def _small_classes(cohort: Cohort) -> dict[str, int]:
    """Classes that cannot have a person in every fold."""
    counts = zip(cohort.classes, np.bincount(cohort.person_label).tolist(), strict=True)
    return {name: count for name, count in counts if count < cohort.folds}


def small_class_notes(cohort: Cohort) -> list[str]:
    merges = {"ModerateDemented": "merge it with --task three-stage, or "}
    return [
        f"{name} has {count} {'person' if count == 1 else 'people'}, too few to score on its own. "
        f"It is kept, but its scores mean little; {merges.get(name, '')}add people."
        for name, count in _small_classes(cohort).items()
    ]


def write_results(folder: RunFolder, plan: Plan, audit: Audit, reporter: Reporter) -> None:
    cohort = plan.cohort
    results = {r: [files.load_result() for files in plan.files(r)] for r in plan.recipes}
    logits = np.stack([_out_of_fold(cohort, folds) for folds in results.values()])
    by_person = person_probabilities(logits, cohort.person)
    _write_predictions(folder.path, cohort, audit.usable, slice_probabilities(logits), by_person)

    scores = summarize(cohort, logits)
    members = {
        recipe.name: {
            **(summarize(cohort, logits[[index]]) if len(results) > 1 else scores),
            "folds": [asdict(fold.history) for fold in folds],
        }
        for index, (recipe, folds) in enumerate(results.items())
    }
    settings = folder.settings or {}
    controls = auc_classes(cohort.classes)
    facts: dict[str, Any] = {
        "protocol": "subject",
        "synthetic": audit.summary["synthetic"],
        "task": settings["task"],
        "classes": cohort.classes,
        "too_few_people": _small_classes(cohort),
        "folds": cohort.folds,
        "seed": cohort.seed,
        "auc_of": f"{cohort.classes[controls[0]]} against the rest"
        if len(controls) == 1
        else "each class against the rest, averaged",
        "intervals": {"confidence": CONFIDENCE, "resamples": RESAMPLES, "over": "people"},
        **scores,
        "baseline": summarize_baseline(cohort),
    }
    steps = sum(fold.history.steps for folds in results.values() for fold in folds)
    metrics = {**facts, "training": {"steps": steps}, "members": members}
    write_json(folder.path / "metrics.json", metrics)

    card = {
        "notice": NOTICE,
        "holds": "The fold models, averaged with equal weights; not a refit on everyone.",
        "scores": "Cross-validated: each person was scored by the models that never saw them.",
        "calibrated": False,
        "members": list(members),
        **facts,
    }
    weights = {recipe: [fold.weights for fold in folds] for recipe, folds in results.items()}
    write_bundle(folder.path / "model", cohort.classes, weights, card)

    notes = audit.summary["notes"] + small_class_notes(cohort)
    page = render_report(
        metrics, audit.summary, notes, plan.recipes, cohort.person_label, by_person
    )
    write_bytes(folder.path / "report.html", page.encode())
    reporter.say(verdict(metrics))
    reporter.say(f"Report: {folder.path / 'report.html'}\nModel:  {folder.path / 'model'}")


def _out_of_fold(cohort: Cohort, folds: list[FoldResult]) -> np.ndarray:
    logits = np.empty((len(cohort.person), len(cohort.classes)))
    for fold, result in enumerate(folds):
        logits[cohort.held_out(fold)] = result.logits.numpy()
    return logits


def _write_predictions(
    out: Path, cohort: Cohort, images: pd.DataFrame, by_slice: np.ndarray, by_person: np.ndarray
) -> None:
    people = pd.DataFrame(
        {
            "subject": images["subject"].groupby(cohort.person).first(),
            "fold": cohort.person_fold,
            "label": np.array(cohort.classes)[cohort.person_label],
        }
    )
    slices = images[["path"]].join(people.iloc[cohort.person].reset_index(drop=True))
    for name, rows, probabilities in (
        ("predictions.csv", slices, by_slice),
        ("subjects.csv", people, by_person),
    ):
        table = rows.join(pd.DataFrame(probabilities, columns=cohort.classes).add_prefix("p_"))
        table = table.sort_values(list(rows.columns))
        write_csv(out / name, table.columns, table.itertuples(index=False))

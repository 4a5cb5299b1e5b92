"""What a finished plan has to publish, gathered from its checkpoints and its data."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ad_ray.data.preprocess import THUMBNAIL
from ad_ray.evaluation.intervals import CONFIDENCE, RESAMPLES
from ad_ray.evaluation.metrics import auc_classes
from ad_ray.inference.input_check import InputCheck
from ad_ray.pipeline.collect import collect_held_out
from ad_ray.pipeline.illustrations import illustrate
from ad_ray.pipeline.plan import Plan
from ad_ray.pipeline.publish import Background, Trained, publish
from ad_ray.pipeline.workshop import Workshop
from ad_ray.training.checkpoints import serialize


def small_classes(plan: Plan) -> dict[str, int]:
    """Classes that cannot have a person in every fold."""
    counts = zip(plan.cohort.classes, np.bincount(plan.cohort.person_label).tolist(), strict=True)
    return {name: count for name, count in counts if count < plan.study.folds}


def write_results(plan: Plan, workshop: Workshop, sweep: dict[str, Any] | None = None) -> str:
    """Returns the verdict."""
    results = {r: [files.load_result() for files in plan.files(r)] for r in plan.recipes}
    held_out = collect_held_out(plan, workshop, results)
    members = [
        Trained(recipe, [serialize(f.weights) for f in folds], [asdict(f.history) for f in folds])
        for recipe, folds in results.items()
    ]
    check = InputCheck.fit(workshop.tensor(THUMBNAIL), plan.cohort.person)
    audit = workshop.audit.summary
    background = Background(_describe(plan, audit["synthetic"]), audit, check.to_bytes(), sweep)
    illustrations = illustrate(plan, workshop, held_out, results)
    return publish(plan.folder.path, members, held_out, background, illustrations)


def _describe(plan: Plan, synthetic: bool) -> dict[str, Any]:
    classes = plan.cohort.classes
    controls = auc_classes(classes)
    return {
        "protocol": plan.study.protocol,
        "synthetic": synthetic,
        "shuffled": plan.study.shuffled,
        "overrides": plan.study.overrides,
        "task": plan.task,
        "classes": classes,
        "too_few_people": small_classes(plan),
        "folds": plan.folds,
        "seed": plan.cohort.seed,
        "auc_of": f"{classes[controls[0]]} against the rest"
        if len(controls) == 1
        else "each class against the rest, averaged",
        "intervals": {"confidence": CONFIDENCE, "resamples": RESAMPLES, "over": "people"},
    }

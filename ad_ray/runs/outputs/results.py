"""What a finished plan has to publish, gathered from its checkpoints and its data."""

from typing import Any

import numpy as np

from ad_ray.evaluation.summary import describe_scoring
from ad_ray.inference.evidence import typical_maps
from ad_ray.models.registry import fixed_features_key
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.outputs.collect import collect_held_out
from ad_ray.runs.outputs.gallery import Gallery
from ad_ray.runs.outputs.portrait import Portrait
from ad_ray.runs.outputs.presentation import Presentation
from ad_ray.runs.outputs.publish import Background, Trained, publish
from ad_ray.runs.plan import Plan
from ad_ray.runs.workshop import Workshop
from ad_ray.training.checkpoints import FoldResult, serialize


def small_classes(plan: Plan) -> dict[str, int]:
    """Classes that cannot have a subject in every fold."""
    counts = zip(plan.cohort.classes, np.bincount(plan.cohort.subject_label).tolist(), strict=True)
    return {name: count for name, count in counts if count < plan.config.folds}


def write_results(
    plan: Plan, workshop: Workshop, portrait: Portrait, sweep: dict[str, Any] | None = None
) -> str:
    """Returns the verdict."""
    results = {r: [files.load_result() for files in plan.files(r)] for r in plan.recipes}
    held_out = collect_held_out(plan, workshop, results)
    typical = {
        recipe: typical_maps(
            recipe,
            len(plan.cohort.classes),
            folds[0].weights,
            workshop.tensor(recipe.preprocessing),
        )
        for recipe, folds in results.items()
    }
    members = [
        Trained(r, _bundled(r, folds), [fold.history.without_times for fold in folds], typical[r])
        for r, folds in results.items()
    ]
    audit = workshop.audit.summary
    facts = {**_describe(plan, audit["synthetic"]), **portrait.facts}
    background = Background(facts, audit, portrait.input_check, portrait.roster, sweep)
    gallery = Gallery(plan, workshop, held_out.table, results, typical)
    presentation = Presentation(workshop.command, workshop.source, portrait.illustrations, gallery)
    return publish(plan.folder.path, members, held_out, background, presentation)


def _bundled(recipe: Recipe, folds: list[FoldResult]) -> list[bytes]:
    """Only the first fold holds a frozen backbone."""
    first, *others = (fold.weights for fold in folds)
    if fixed_features_key(recipe):
        others = [{k: t for k, t in own.items() if k.startswith("head.")} for own in others]
    return list(map(serialize, (first, *others)))


def _describe(plan: Plan, synthetic: bool) -> dict[str, Any]:
    classes = plan.cohort.classes
    return {
        "protocol": plan.config.protocol,
        "synthetic": synthetic,
        "shuffled": plan.config.shuffled,
        "overrides": plan.config.overrides,
        "task": plan.task,
        "too_few_people": small_classes(plan),
        "folds": plan.folds,
        **(
            {"splits": plan.config.splits.file.name}
            if plan.cohort.fold_names and plan.config.splits
            else {}
        ),
        **describe_scoring(classes, plan.cohort.seed),
    }

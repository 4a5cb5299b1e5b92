"""Collect a finished plan's held-out rows from its folds, and say what they measure."""

from typing import Any

import numpy as np
import pandas as pd

from ad_ray.data.manifest import COVARIATES
from ad_ray.data.split import Split
from ad_ray.evaluation.summary import Scored
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.outputs.held_out import BOTH_LEVELS, HeldOut
from ad_ray.runs.plan import Plan
from ad_ray.runs.workshop import Workshop
from ad_ray.training.checkpoints import FoldResult
from ad_ray.training.protocols import UNTRACED

Results = dict[Recipe, list[FoldResult]]


def collect_held_out(plan: Plan, workshop: Workshop, results: Results) -> HeldOut:
    return (_unseen_subjects if plan.by_subjects else _papers_test_rows)(plan, workshop, results)


def _unseen_subjects(plan: Plan, workshop: Workshop, results: Results) -> HeldOut:
    cohort = plan.cohort
    logits = np.empty((len(results), len(cohort.subject), len(cohort.classes)))
    for member, folds in enumerate(results.values()):
        for fold, result in enumerate(folds):
            logits[member, cohort.held_out(fold)] = result.logits.numpy()
    fold_names = np.array(cohort.fold_names or range(cohort.folds))
    table = workshop.audit.usable[["path", "subject", "digest", "slice", *COVARIATES]].assign(
        fold=fold_names[cohort.subject_fold[cohort.subject]],
        label=np.array(cohort.classes)[cohort.label],
    )
    rows = np.setdiff1d(np.arange(len(table)), cohort.ranking_rows)
    subject = np.unique(cohort.subject[rows], return_inverse=True)[1]
    scored = Scored(
        cohort.classes, cohort.label[rows], subject, np.ascontiguousarray(logits[:, rows])
    )
    return HeldOut(table.iloc[rows].reset_index(drop=True), scored, BOTH_LEVELS, {})


def _papers_test_rows(plan: Plan, workshop: Workshop, results: Results) -> HeldOut:
    ((recipe, (result,)),) = results.items()
    split, classes = workshop.split(plan, recipe, 0), plan.cohort.classes
    logits = result.logits.numpy()[None].astype(np.float64)
    scored = Scored(classes, split.label[split.test], split.subject[split.test], logits)
    overlap, synthetic = count_overlap(split), split.is_synthetic(split.test)
    facts = {"warning": leak_warning(overlap), "overlap": overlap, "claim": recipe.paper.claim}
    if synthetic.any() and len(set(scored.label[~synthetic])) > 1:
        facts["real_slice"] = scored.only(~synthetic).summarize(("slice",), plan.cohort.seed)[
            "slice"
        ]

    origins = workshop.audit.usable.iloc[split.origin[split.test]].reset_index(drop=True)
    table = pd.DataFrame(
        {
            "path": origins["path"].mask(synthetic, ""),
            "subject": origins["subject"],
            "slice": origins["slice"],
            "fold": 0,
            "label": np.array(classes)[scored.label],
            "synthetic": np.where(synthetic, "true", "false"),
            "warning": facts["warning"],
        }
    )
    return HeldOut(table, scored, ("slice",), facts)


def count_overlap(split: Split) -> dict[str, Any]:
    """An augmented set was made from all its originals, so it is taken to hold everyone."""
    tested, trained = split.subjects_in(split.test), split.subjects_in(split.training)
    traced = UNTRACED not in trained
    shared = np.intersect1d(tested, trained) if traced else tested
    return {
        "test_people": len(tested),
        "also_in_training": len(shared),
        "traced": traced,
        "synthetic_test_rows": int(split.is_synthetic(split.test).sum()),
    }


def leak_warning(overlap: dict[str, Any]) -> str:
    how = "" if overlap["traced"] else ", if the augmented set was made from them all"
    return (
        f"The paper's protocol does not measure unseen people: {overlap['also_in_training']:,} of "
        f"the {overlap['test_people']:,} test people were also in training{how}."
    )

"""Apply the folds' lines in age to their held-out logits, and fit those of the networks."""

from dataclasses import replace

import numpy as np

from ad_ray.runs.plan import Plan
from ad_ray.training.checkpoints import FoldResult


def with_out_of_fold_lines(plan: Plan, folds: list[FoldResult]) -> list[FoldResult]:
    """Fit each fold's line to the logits that its training controls got when they were held out.

    A network can memorise its own training controls. Its logits for them then show less than half
    of the effect that age has on new subjects.
    """
    cohort = plan.cohort
    logits = np.empty((plan.protocol.repeats, len(cohort.subject), len(cohort.classes)))
    for number, fold in enumerate(folds):
        logits[number // cohort.folds, _test_rows(plan, number)] = fold.logits.numpy()
    lines = [
        sample.fit_line(logits[number // cohort.folds, sample.controls.rows])
        for number, sample in plan.age_samples.items()
    ]
    return [replace(fold, age_line=line) for fold, line in zip(folds, lines, strict=True)]


def adjusted_logits(plan: Plan, number: int, fold: FoldResult) -> np.ndarray:
    """Return the test logits of the fold with this number, less its line."""
    assert fold.age_line
    ages = plan.age_adjustment.ages[_test_rows(plan, number)]
    return fold.age_line.adjust(fold.logits.numpy(), ages)


def _test_rows(plan: Plan, number: int) -> np.ndarray:
    repeat, fold = divmod(number, plan.cohort.folds)
    return plan.cohort.repeated(repeat).held_out(fold)

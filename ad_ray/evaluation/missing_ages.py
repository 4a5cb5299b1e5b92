"""Held-out answers for subjects without an age, as a bundle that is adjusted gives them."""

from dataclasses import replace

import numpy as np

from ad_ray.evaluation.ensemble import Answers, Ensemble


def unadjusted_where_age_is_missing(
    adjusted: Ensemble, unadjusted: Ensemble, ages: np.ndarray
) -> Ensemble:
    """Return `adjusted`, with the answers of `unadjusted` for the slices whose age is NaN."""
    missing = {"slice": np.isnan(ages), "subject": np.isnan(ages)[adjusted.first_slices]}
    answers = {
        level: _replace_rows(own, unadjusted.answers[level], missing[level])
        for level, own in adjusted.answers.items()
    }
    return replace(adjusted, answers=answers)


def _replace_rows(own: Answers, other: Answers, rows: np.ndarray) -> Answers:
    return replace(
        own,
        probabilities=np.where(rows[:, None], other.probabilities, own.probabilities),
        plausible=np.where(rows[:, None], other.plausible, own.plausible),
        predicted=np.where(rows, other.predicted, own.predicted),
    )

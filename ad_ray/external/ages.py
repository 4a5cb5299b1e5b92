"""How a model that is adjusted for age was given another cohort's ages."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ad_ray.external.cohort import ExternalCohort
from ad_ray.inference.bundle import Bundle

_NO_AGES = (
    "The model adjusts for age, but this cohort has no ages, so its unadjusted model answered. "
    "That takes some old, healthy people for patients. Give --labels with an age column."
)


def describe_adjustment(bundle: Bundle, cohort: ExternalCohort) -> dict[str, Any]:
    """Return `age_adjustment` for metrics.json: whether these answers used an age, or why not."""
    own = bundle.card.get("age_adjustment") or {}
    if not own.get("adjusted"):
        return {"adjusted": False, "reason": "The model is not adjusted for age.", "how": ""}
    if cohort.table["age"].isna().all():
        return {"adjusted": False, "reason": _NO_AGES, "how": ""}
    return own


def age_notes(bundle: Bundle, cohort: ExternalCohort) -> Iterator[str]:
    """Count those whom an adjusted model answered without an age, or beyond the ages it knows."""
    adjustment = describe_adjustment(bundle, cohort)
    if not adjustment["adjusted"]:
        yield from [_NO_AGES] * (adjustment["reason"] == _NO_AGES)
        return
    age = cohort.table["age"].to_numpy(float)[[rows[0] for rows in cohort.rows_by_visit()]]
    of_all = f"of the {len(age):,} {'people' if cohort.visits is None else 'visits'}"
    if unknown := np.isnan(age).sum():
        yield f"The age is unknown for {unknown:,} {of_all}; the unadjusted model answered those."
    youngest, oldest = adjustment["ages"]
    if outside := ((age < youngest) | (age > oldest)).sum():
        yield (
            f"The model was trained on ages {youngest:g} to {oldest:g}. For {outside:,} {of_all}, "
            "the age is outside that range, so the adjustment is less certain."
        )

"""The age that comes with a question, and what an answer says about it."""

from collections.abc import Sequence

from ad_ray.data.ages import OLDEST, is_possible_age
from ad_ray.errors import UserError
from ad_ray.models.age_line import AgeLine


def require_possible_age(age: float | None) -> None:
    """Raise `UserError` for an age that nobody can have. None stands for an unknown age."""
    if age is not None and not is_possible_age(age):
        raise UserError(f"The age must be in years, over 0 and at most {OLDEST}, not {age:g}.")


def age_notes(age: float | None, lines: Sequence[AgeLine]) -> list[str]:
    """Return what an answer must say about the age. `lines` are the model's, if it has any."""
    if not lines:
        return [] if age is None else ["This model is not adjusted for age, so it ignored the age."]
    if age is None:
        return [
            "No age was given, so this answer is not adjusted for age, and may take normal "
            "ageing for disease."
        ]
    youngest, oldest = min(one.youngest for one in lines), max(one.oldest for one in lines)
    if youngest <= age <= oldest:
        return []
    return [
        f"The age {age:g} is outside the training range of {youngest} to {oldest} years. The "
        f"answer is adjusted as for {min(max(age, youngest), oldest)}, and is less reliable."
    ]

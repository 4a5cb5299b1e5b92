"""The age that comes with a question."""

from ad_ray.data.ages import OLDEST, is_possible_age
from ad_ray.errors import UserError


def require_possible_age(age: float | None) -> None:
    """Raise `UserError` for an age that nobody can have. None stands for an unknown age."""
    if age is not None and not is_possible_age(age):
        raise UserError(f"The age must be in years, over 0 and at most {OLDEST}, not {age:g}.")

"""The age that comes with a question."""

from ad_ray.errors import UserError

_OLDEST = 120


def require_possible_age(age: float | None) -> None:
    """Raise `UserError` for an age that nobody can have. None stands for an unknown age."""
    if age is not None and not 0 < age <= _OLDEST:
        raise UserError(f"The age must be in years, over 0 and at most {_OLDEST}, not {age:g}.")

"""What a sweep varies: recipes, and their keys."""

import itertools
import math
import tomllib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from ad_ray.errors import UserError, describe_invalid
from ad_ray.recipes.schema import Strict

MOST_TRIALS = 1000
RECIPE_KEY = "recipe"

Point = Mapping[str, Any]
Choices = Annotated[list[bool | int | float | str], Field(min_length=1)]


class Range(Strict):
    """An interval to draw values from. They are whole numbers if both ends are."""

    low: int | float
    high: int | float
    log: bool = False

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 for log")
        return self


class SearchSpace(Strict):
    """The values that a sweep may give each recipe key. One value for every key is a point.

    With `trials`, Optuna draws that many points. Without it, every combination is tried.
    """

    space: dict[str, Choices | Range] = Field(min_length=1)
    trials: int | None = Field(default=None, ge=1, le=MOST_TRIALS)

    @model_validator(mode="after")
    def _can_be_searched(self) -> Self:
        for key, values in self.space.items():
            if key in ("name", "method", "task", "preprocessing", "view", "paper") or "." in key:
                raise ValueError(f"{key} cannot be searched; list recipe files that differ in it")
            if isinstance(values, Range) and (key == RECIPE_KEY or not self.trials):
                raise ValueError(f"{key} must be a list, or the file must give a number of trials")
        if not self.trials and math.prod(map(len, self._lists())) > MOST_TRIALS:
            raise ValueError(f"it has over {MOST_TRIALS} combinations; give a number of trials")
        return self

    def _lists(self) -> list[list[Any]]:
        return [[v.low, v.high] if isinstance(v, Range) else v for v in self.space.values()]

    @property
    def size(self) -> int:
        """The largest number of different points that it can give."""
        has_range = any(isinstance(values, Range) for values in self.space.values())
        return MOST_TRIALS if has_range else math.prod(map(len, self._lists()))

    def grid(self) -> Iterator[Point]:
        """Yield every combination of the listed values."""
        for values in itertools.product(*self._lists()):
            yield dict(zip(self.space, values, strict=True))

    def extremes(self) -> Iterator[tuple[str, Any]]:
        """Yield the (key, value) pairs that a recipe must accept for the whole space to be valid.

        These are each listed value, both ends of each range, and a fraction within each range
        that is not of whole numbers.
        """
        for (key, given), values in zip(self.space.items(), self._lists(), strict=True):
            yield from ((key, value) for value in values)
            if isinstance(given, Range) and not given.is_whole:
                yield key, given.low + (given.high - given.low) / math.pi


def parse_search_space(name: str, content: bytes) -> SearchSpace:
    """Parse a `--space` TOML file, or raise a `UserError` that calls the file `name`."""
    try:
        return SearchSpace.model_validate(tomllib.loads(content.decode("utf-8-sig")))
    except ValidationError as error:
        raise UserError(f"Search space {name}: {describe_invalid(error)}.") from error
    except ValueError as error:
        raise UserError(f"Search space {name} is not valid UTF-8 TOML: {error}") from error

"""The options that the functions share, and how they become a workflow's arguments."""

import os
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from ad_ray.api.command_line import format_command
from ad_ray.api.paths import PathArg, as_given, as_list, resolve
from ad_ray.errors import UserError
from ad_ray.recipes.schema import Task
from ad_ray.storage import HUB_SCHEME

if TYPE_CHECKING:
    from ad_ray.data.criteria import Criteria
    from ad_ray.runs.config import RunConfig
    from ad_ray.runs.paths import RunPaths

_PLAIN_FIELDS = ("folds", "repeats", "target", "age_adjustment", "seed", "workers", "gpu")


class DataOptions(TypedDict, total=False):
    """The options of every function that reads `data`, named as in the commands."""

    labels: PathArg | None
    where: Sequence[str] | None  # As --where takes them: ["age>=60"].
    exclude: PathArg | None
    cache: PathArg | None
    address: str | None


class PreparingOptions(TypedDict, total=False):
    """The options of `prepare`, which needs no labels."""

    gpu: bool | None
    cache: PathArg | None
    address: str | None


class ScoringOptions(DataOptions, total=False):
    """The options of every function that scores a model."""

    prevalence: float | Sequence[float] | None


class TrainingOptions(ScoringOptions, total=False):
    """The options of every function that trains."""

    task: Literal["binary", "three-stage", "four-stage"] | Task | None
    overrides: Sequence[str] | None  # As --set takes them: ["epochs=3"].
    folds: int
    splits: PathArg | None
    repeats: int
    target: str | None
    age_adjustment: bool
    seed: int
    workers: int | None
    gpu: bool | None
    weights: str | Path | None


def make_paths(
    words: Sequence[Any],
    data: PathArg,
    out: PathArg,
    accepted: Any,
    options: Mapping[str, Any],
    **own: Any,
) -> "RunPaths":
    """Check the options' names, and resolve those that are paths.

    Args:
        words: The command and its arguments, as they would be typed.
        accepted: The TypedDict that lists the shared `options` that this command takes.
        own: The options that only this command has, for the command line in its report.
    """
    from ad_ray.runs.paths import RunPaths

    if unknown := options.keys() - accepted.__optional_keys__:
        raise TypeError(f"{words[0]}() has no option '{min(unknown)}'")
    data = as_given(data)
    labels, cache = options.get("labels"), options.get("cache") or os.environ.get("AD_RAY_CACHE")
    weights = options.get("weights") or os.environ.get("AD_RAY_WEIGHTS")
    return RunPaths(
        data if str(data).startswith(HUB_SCHEME) else resolve(data),
        resolve(out),
        resolve(labels) if labels else None,
        resolve(cache) if cache else None,
        options.get("address"),
        Path(weights).expanduser() if weights else None,
        format_command(words, {"out": out, **own, **options}),
        make_criteria(options),
    )


def make_config(
    paths: "RunPaths", options: TrainingOptions, recipes: Sequence[str], **own: Any
) -> "RunConfig":
    """Check the options that decide what is trained. `own` sets further fields of the result."""
    from ad_ray.runs.config import RunConfig

    task, splits = options.get("task"), options.get("splits")
    own |= {key: value for key, value in options.items() if key in _PLAIN_FIELDS}
    own |= {"criteria": paths.criteria, "prevalence": read_prevalence(options)}
    overrides = as_list(options.get("overrides") or ())
    config = RunConfig(list(recipes), overrides, choose(Task, task) if task else None, **own)
    if config.folds < 2 or config.seed < 0 or (config.workers is not None and config.workers < 1):
        raise UserError("folds must be 2 or more, workers 1 or more, and seed 0 or more.")
    if config.repeats < 1:
        raise UserError(f"repeats must be 1 or more, not {config.repeats}.")
    return config.with_splits(resolve(splits) if splits else None)


def make_criteria(options: Mapping[str, Any]) -> "Criteria":
    """Read `where` and `exclude`."""
    from ad_ray.data.conditions import parse_condition
    from ad_ray.data.criteria import Criteria
    from ad_ray.data.tables.exclusions import read_exclusions

    where, exclude = as_list(options.get("where") or ()), options.get("exclude")
    exclusions = read_exclusions(resolve(exclude)) if exclude else None
    return Criteria(tuple(map(parse_condition, where)), exclusions)


def read_prevalence(options: ScoringOptions) -> tuple[float, ...]:
    """Return each `prevalence`, which must be a share and not a percentage."""
    given = options.get("prevalence")
    shares = () if given is None else tuple(given) if isinstance(given, Iterable) else (given,)
    if odd := [share for share in shares if not (isinstance(share, Real) and 0 < share < 1)]:
        raise UserError(f"prevalence must be between 0 and 1, as 0.1 is for 10%, not {odd[0]!r}.")
    return shares


def choose[Choice: StrEnum](kind: type[Choice], name: str) -> Choice:
    """Return the enum's member of this name, or raise a `UserError` that lists them."""
    if name not in list(kind):
        raise UserError(f"{kind.__name__.lower()} must be one of {', '.join(kind)}, not '{name}'.")
    return kind(name)

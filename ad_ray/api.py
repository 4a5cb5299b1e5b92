"""The Python interface, for notebooks and scripts. The commands call it.

Bad input raises `UserError`. Ray, torch and pandas are imported only when they are needed.
A function that is `isolated` runs in a child interpreter, unless a command calls it.
"""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from ad_ray.errors import UserError
from ad_ray.process.caller import isolated
from ad_ray.process.imports import keeping_environment
from ad_ray.progress.console import ConsoleReporter
from ad_ray.recipes.schema import Protocol, Task
from ad_ray.s3 import S3Path
from ad_ray.storage import HUB_SCHEME, Location, locate, unguard_cell

if TYPE_CHECKING:
    import pandas as pd

    from ad_ray.inference.answer import Answer
    from ad_ray.inference.bundle import Bundle
    from ad_ray.inference.predictor import Predictor
    from ad_ray.runs.paths import RunPaths
    from ad_ray.runs.plan import RunConfig
    from ad_ray.workflows.predict import Found

Place = str | Path | S3Path

_FLAGS = {"overrides": "set", "recipes": "recipe"}
_TEXT_COLUMNS = (
    *("path", "subject", "fold", "label", "answer", "name", "site"),
    *("copy_of", "other_path", "other_subject"),
)


class Reading(TypedDict, total=False):
    """The options of every function that reads `data`, named as in the commands."""

    labels: Place | None
    cache: Place | None
    address: str | None


class Training(Reading, total=False):
    task: Literal["binary", "three-stage", "four-stage"] | Task | None
    overrides: Sequence[str] | None  # As --set takes them: ["epochs=3"].
    folds: int
    splits: Place | None
    seed: int
    workers: int | None
    gpu: bool | None
    weights: str | Path | None


@dataclass(frozen=True, init=False)
class Results:
    """An `out` folder. Each file is read when it is asked for."""

    path: Location

    def __init__(self, path: Place) -> None:
        object.__setattr__(self, "path", _locate(path))

    @property
    def report(self) -> Location:
        return self.path / "report.html"

    @property
    def audit(self) -> dict[str, Any]:
        return json.loads(self._read("audit.json"))

    @property
    def metrics(self) -> dict[str, Any]:
        return json.loads(self._read("metrics.json"))

    def table(self, name: str) -> "pd.DataFrame":
        """Such as `manifest`, `predictions`, `subjects` or `left-out`. Names stay text."""
        import pandas as pd

        content = BytesIO(self._read(f"{name.removesuffix('.csv')}.csv"))
        return pd.read_csv(content, converters=dict.fromkeys(_TEXT_COLUMNS, unguard_cell))

    @cached_property
    def model(self) -> "Model":
        return load(self.path)

    def _read(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError as error:
            raise UserError(
                f"{self.path} has no {name}: its job writes none, or has not finished."
            ) from error


@dataclass(frozen=True)
class Model:
    """A bundle, in memory."""

    place: Location
    predictor: "Predictor" = field(repr=False)

    @property
    def card(self) -> dict[str, Any]:
        return self.predictor.bundle.card

    def __reduce__(self) -> tuple[Any, ...]:
        """A job's process gets the bundle itself, since its folder may have changed."""
        return _open, (self.place, self.predictor.bundle)

    def predict(self, *files: Place | Iterable[Place]) -> "Answer":
        """One answer for one subject: a slice, a volume, several files, or their folder."""
        from ad_ray.workflows.predict import answer_for

        return answer_for(self.predictor, _scans(files))

    def predict_each(self, *files: Place | Iterable[Place]) -> Iterator[dict[str, Any]]:
        """A row for each slice or volume, as `predict --json` prints it, or with an `error`."""
        from ad_ray.workflows.predict import predict_each

        return predict_each(self.predictor, _scans(files))


@keeping_environment()
def load(model: Place) -> Model:
    """Opens a bundle, or the run folder that holds one."""
    from ad_ray.inference.bundle import load_bundle

    return _open(place := _locate(model), load_bundle(place))


def _open(place: Location, bundle: "Bundle") -> Model:
    from ad_ray.inference.predictor import Predictor

    return Model(place, Predictor(bundle))


@isolated
def audit(
    data: Place, out: Place, recipes: Sequence[str] = (), **options: Unpack[Reading]
) -> Results:
    """Finds labels, subjects, duplicates, leaks and shortcuts. `recipes` also fills their cache."""
    from ad_ray.workflows.audit import run_audit

    recipes = _listed(recipes)
    paths = paths_for(["audit"], data, out, Reading, options, recipes=recipes)
    run_audit(paths, recipes, ConsoleReporter())
    return Results(paths.out)


@isolated
def run(
    data: Place, out: Place, recipes: Sequence[str] = (), **options: Unpack[Training]
) -> Results:
    """Cross-validates several recipes over subjects, by default those that fit the hardware."""
    from ad_ray.workflows.run import run_study

    recipes = _listed(recipes)
    paths = paths_for(["run"], data, out, Training, options, recipes=recipes)
    run_study(paths, study_for(options, recipes), ConsoleReporter())
    return Results(paths.out)


@isolated
def train(
    data: Place,
    recipe: str,
    out: Place,
    protocol: Literal["subject", "paper"] | Protocol = "subject",
    **options: Unpack[Training],
) -> Results:
    """Cross-validates one recipe over subjects, or repeats its paper's protocol."""
    from ad_ray.workflows.run import run_study

    paths = paths_for(["train"], data, out, Training, options, recipe=recipe, protocol=protocol)
    config = study_for(
        options, [recipe], prefer_recipe_task=True, protocol=_choose(Protocol, protocol)
    )
    run_study(paths, config, ConsoleReporter())
    return Results(paths.out)


@isolated
def evaluate(
    model: Place | Model,
    data: Place,
    out: Place,
    *,
    ids_coincide: bool = False,
    ignore_input_check: bool = False,
    overlap_unchecked: bool = False,
    **options: Unpack[Reading],
) -> Results:
    """Scores a model on another cohort. Subjects that it was trained on are an error."""
    from ad_ray.workflows.evaluate import Waivers, run_evaluation

    model = model if isinstance(model, Model) else load(model)
    waivers = Waivers(ids_coincide, ignore_input_check, overlap_unchecked)
    command = ["evaluate", str(model.place)]
    paths = paths_for(command, data, out, Reading, options, **vars(waivers))
    run_evaluation(model.predictor, paths, waivers, ConsoleReporter())
    return Results(paths.out)


def paths_for(
    command: list[str], data: Place, out: Place, kind: Any, options: Mapping[str, Any], **own: Any
) -> "RunPaths":
    """`kind` lists the options that `command` takes, besides its `own`."""
    from ad_ray.runs.paths import RunPaths

    if unknown := options.keys() - kind.__optional_keys__:
        raise TypeError(f"{command[0]}() has no option '{min(unknown)}'")
    data = _as_given(data)
    data_word = [str(data)] * (command != ["demo"])
    words = ["ad-ray", *command, *data_word, *_as_words({"out": out, **own, **options})]
    labels, cache = options.get("labels"), options.get("cache") or os.environ.get("AD_RAY_CACHE")
    weights = options.get("weights") or os.environ.get("AD_RAY_WEIGHTS")
    return RunPaths(
        data if str(data).startswith(HUB_SCHEME) else _locate(data),
        _locate(out),
        _locate(labels) if labels else None,
        _locate(cache) if cache else None,
        options.get("address"),
        Path(weights).expanduser() if weights else None,
        shlex.join(words),
    )


def _as_words(options: Mapping[str, Any]) -> Iterator[str]:
    for key, value in options.items():
        flag = _FLAGS.get(key, key.replace("_", "-"))
        if isinstance(value, bool):
            yield from [f"--{flag}"] if value else [f"--no-{flag}"] * (key == "gpu")
        elif value is not None and key not in ("address", "cache"):  # These change no result.
            for one in value if isinstance(value, list | tuple) else [value]:
                yield from (f"--{flag}", str(_as_given(one)))


def study_for(options: Training, recipes: Sequence[str], **own: Any) -> "RunConfig":
    from ad_ray.runs.plan import RunConfig

    task, splits = options.get("task"), options.get("splits")
    numbers: Any = {k: v for k, v in options.items() if k in ("folds", "seed", "workers", "gpu")}
    overrides = _listed(options.get("overrides") or ())
    config = RunConfig(
        list(recipes), overrides, _choose(Task, task) if task else None, **numbers, **own
    )
    if config.folds < 2 or config.seed < 0 or (config.workers is not None and config.workers < 1):
        raise UserError("folds must be 2 or more, workers 1 or more, and seed 0 or more.")
    return config.with_splits(_locate(splits) if splits else None)


def _as_given(place: Place) -> Place:
    """pathlib makes `s3://bucket` into `s3:/bucket`, which would be taken for a local folder."""
    is_url = isinstance(place, Path) and re.match("(s3|hf):/", str(place))
    return str(place).replace(":/", "://", 1) if is_url else place


def _locate(place: Place) -> Location:
    """No shell has expanded `~`. pathlib's way raises for a file named like `~draft.png`."""
    found = locate(_as_given(place))
    return found if isinstance(found, S3Path) else Path(os.path.expanduser(found))  # noqa: PTH111


def _listed(items: Any) -> list[Any]:
    """A lone name is not a list of its letters."""
    return [items] if isinstance(items, Place) else list(items)


def _choose[Choice: StrEnum](kind: type[Choice], name: str) -> Choice:
    if name not in list(kind):
        raise UserError(f"{kind.__name__.lower()} must be one of {', '.join(kind)}, not '{name}'.")
    return kind(name)


def _scans(files: Sequence[Place | Iterable[Place]]) -> "list[Found]":
    from ad_ray.workflows.predict import find_scans

    if not (paths := [_locate(place) for given in files for place in _listed(given)]):
        raise UserError("Give at least one file or folder.")
    return find_scans(paths)

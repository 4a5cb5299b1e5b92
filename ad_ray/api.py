"""The Python interface, for notebooks and scripts. The commands call it.

Bad input raises `UserError`. Ray, torch and pandas are imported only when they are needed.
"""

import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from ad_ray.errors import UserError
from ad_ray.pipeline.console import ConsoleReporter
from ad_ray.recipes.schema import Protocol, Task
from ad_ray.s3 import S3Path
from ad_ray.storage import HUB_SCHEME, Location, locate, unguard_cell

if TYPE_CHECKING:
    import pandas as pd

    from ad_ray.inference.answer import Answer
    from ad_ray.inference.predictor import Predictor
    from ad_ray.pipeline.places import Places
    from ad_ray.pipeline.plan import Study

Place = str | Path | S3Path
_FLAGS = {"overrides": "set", "recipes": "recipe"}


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


@dataclass(frozen=True)
class Results:
    """An `out` folder. Each file is read when it is asked for."""

    path: Location

    @property
    def report(self) -> Location:
        return self.path / "report.html"

    @property
    def audit(self) -> dict[str, Any]:
        return json.loads((self.path / "audit.json").read_bytes())

    @property
    def metrics(self) -> dict[str, Any]:
        return json.loads((self.path / "metrics.json").read_bytes())

    def table(self, name: str) -> "pd.DataFrame":
        """Such as `manifest`, `predictions`, `subjects` or `left-out`. Names stay text."""
        import pandas as pd

        text = dict.fromkeys(("path", "subject", "label", "name", "site"), unguard_cell)
        return pd.read_csv(BytesIO((self.path / f"{name}.csv").read_bytes()), converters=text)

    @cached_property
    def model(self) -> "Model":
        return load(self.path)


@dataclass(frozen=True)
class Model:
    place: Location
    predictor: "Predictor"

    @property
    def card(self) -> dict[str, Any]:
        return self.predictor.bundle.card

    def predict(self, *files: Place) -> "Answer":
        """One answer for one person: a slice, a volume, several files, or their folder."""
        from ad_ray.pipeline.predict import answer_for, find_scans

        return answer_for(self.predictor, find_scans(list(map(locate, files))))

    def predict_each(self, *files: Place) -> Iterator[dict[str, Any]]:
        """A row for each slice or volume, as `predict --json` prints it, or with an `error`."""
        from ad_ray.pipeline.predict import find_scans, predict_each

        return predict_each(self.predictor, find_scans(list(map(locate, files))))


def load(model: Place) -> Model:
    """Opens a bundle, or the run folder that holds one."""
    from ad_ray.inference.bundle import load_bundle
    from ad_ray.inference.predictor import Predictor

    return Model(locate(model), Predictor(load_bundle(model)))


def audit(
    data: Place, out: Place, recipes: Sequence[str] = (), **options: Unpack[Reading]
) -> Results:
    """Finds labels, people, duplicates, leaks and shortcuts. `recipes` also fills their cache."""
    from ad_ray.pipeline.audit_command import run_audit

    places = places_for(["audit"], data, out, Reading, options, recipes=recipes)
    run_audit(places, recipes, ConsoleReporter())
    return Results(places.out)


def run(
    data: Place, out: Place, recipes: Sequence[str] = (), **options: Unpack[Training]
) -> Results:
    """Cross-validates several recipes over people, by default those that fit the hardware."""
    from ad_ray.pipeline.study import run_study

    places = places_for(["run"], data, out, Training, options, recipes=recipes)
    run_study(places, study_for(options, recipes), ConsoleReporter())
    return Results(places.out)


def train(
    data: Place,
    recipe: str,
    out: Place,
    protocol: Literal["subject", "paper"] | Protocol = "subject",
    **options: Unpack[Training],
) -> Results:
    """Cross-validates one recipe over people, or repeats its paper's protocol."""
    from ad_ray.pipeline.study import run_study

    places = places_for(["train"], data, out, Training, options, recipe=recipe, protocol=protocol)
    study = study_for(options, [recipe], prefer_recipe_task=True, protocol=Protocol(protocol))
    run_study(places, study, ConsoleReporter())
    return Results(places.out)


def evaluate(
    model: Place | Model,
    data: Place,
    out: Place,
    ids_coincide: bool = False,
    **options: Unpack[Reading],
) -> Results:
    """Scores a model on another cohort. People that it was trained on are an error."""
    from ad_ray.pipeline.evaluate import run_evaluation

    model = model.place if isinstance(model, Model) else model
    command = ["evaluate", str(model), *["--ids-coincide"] * ids_coincide]
    places = places_for(command, data, out, Reading, options)
    run_evaluation(model, places, ids_coincide, ConsoleReporter())
    return Results(places.out)


def places_for(
    command: list[str], data: Place, out: Place, kind: Any, options: Mapping[str, Any], **own: Any
) -> "Places":
    """`kind` lists the options that `command` takes, besides its `own`."""
    from ad_ray.pipeline.places import Places

    if unknown := options.keys() - kind.__optional_keys__:
        raise TypeError(f"{command[0]}() has no option '{min(unknown)}'")
    data_word = [str(data)] * (command != ["demo"])
    words = ["ad-ray", *command, *data_word, *_as_words({"out": out, **own, **options})]
    labels, cache = (options.get(key) and locate(options[key]) for key in ("labels", "cache"))
    weights = options.get("weights") or os.environ.get("AD_RAY_WEIGHTS")
    return Places(
        data if str(data).startswith(HUB_SCHEME) else locate(data),
        locate(out),
        labels,
        cache,
        options.get("address"),
        Path(weights) if weights else None,
        shlex.join(words),
    )


def _as_words(options: Mapping[str, Any]) -> Iterator[str]:
    for key, value in options.items():
        flag = _FLAGS.get(key, key)
        if isinstance(value, bool):
            yield from [f"--{flag}"] if value else [f"--no-{flag}"] * (key == "gpu")
        elif value is not None and key not in ("address", "cache"):  # These change no result.
            for one in value if isinstance(value, list | tuple) else [value]:
                yield from (f"--{flag}", str(one))


def study_for(options: Training, recipes: Sequence[str], **own: Any) -> "Study":
    from ad_ray.pipeline.plan import Study

    task, splits = options.get("task"), options.get("splits")
    numbers: Any = {k: v for k, v in options.items() if k in ("folds", "seed", "workers", "gpu")}
    study = Study(
        list(recipes), list(options.get("overrides") or ()), task and Task(task), **numbers, **own
    )
    if study.folds < 2 or study.seed < 0 or (study.workers is not None and study.workers < 1):
        raise UserError("folds must be 2 or more, workers 1 or more, and seed 0 or more.")
    return study.with_splits(locate(splits) if splits else None)

"""A function for each command. `ad_ray` exports those that are for notebooks and scripts.

Bad input raises `UserError`. Ray, torch and pandas are imported only when they are needed.
A function that is `isolated` runs in a child interpreter, unless a command calls it.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from ad_ray.api.command_line import format_command
from ad_ray.api.model import Model, load
from ad_ray.api.options import (
    DataOptions,
    PreparingOptions,
    ScoringOptions,
    TrainingOptions,
    choose,
    make_config,
    make_paths,
    read_prevalence,
)
from ad_ray.api.paths import PathArg, as_list, resolve
from ad_ray.api.results import Results
from ad_ray.process.caller import isolated
from ad_ray.progress.console import ConsoleReporter
from ad_ray.recipes.schema import Protocol, Recipe
from ad_ray.storage import Location, locate

if TYPE_CHECKING:
    from ad_ray.workflows.predict import AnswerStream


@isolated
def audit(
    data: PathArg, out: PathArg, recipes: Sequence[str] = (), **options: Unpack[DataOptions]
) -> Results:
    """Find the labels, subjects, duplicates, leaks and shortcuts in `data`, and write a report.

    Args:
        recipes: Also preprocess the scans for these recipes, into the cache.
    """
    from ad_ray.workflows.audit import run_audit

    recipes = as_list(recipes)
    paths = make_paths(["audit", data], data, out, DataOptions, options, recipes=recipes)
    run_audit(paths, recipes, ConsoleReporter())
    return Results(paths.out)


@isolated
def prepare(scans: PathArg, out: PathArg, **options: Unpack[PreparingOptions]) -> Results:
    """Strip, correct and register the T1 scans in a file, folder or archive, and check each.

    The result's `table("quality")` has a row for each scan, with the paths of its NIfTI files.
    """
    from ad_ray.workflows.prepare import run_preparation

    paths = make_paths(["prepare", scans], scans, out, PreparingOptions, options)
    run_preparation(paths, options.get("gpu"), ConsoleReporter())
    return Results(paths.out)


@isolated
def run(
    data: PathArg, out: PathArg, recipes: Sequence[str] = (), **options: Unpack[TrainingOptions]
) -> Results:
    """Cross-validate several recipes over subjects, and combine them into one model.

    Args:
        recipes: Names or TOML files. By default, those that fit the hardware.
    """
    from ad_ray.workflows.run import run_training

    recipes = as_list(recipes)
    paths = make_paths(["run", data], data, out, TrainingOptions, options, recipes=recipes)
    run_training(paths, make_config(paths, options, recipes), ConsoleReporter())
    return Results(paths.out)


@isolated
def train(
    data: PathArg,
    recipe: str,
    out: PathArg,
    protocol: Literal["subject", "paper"] | Protocol = "subject",
    **options: Unpack[TrainingOptions],
) -> Results:
    """Cross-validate one recipe over subjects, or repeat its paper's protocol."""
    from ad_ray.workflows.run import run_training

    own = {"recipe": recipe, "protocol": protocol}
    paths = make_paths(["train", data], data, out, TrainingOptions, options, **own)
    chosen = choose(Protocol, protocol)
    config = make_config(paths, options, [recipe], prefer_recipe_task=True, protocol=chosen)
    run_training(paths, config, ConsoleReporter())
    return Results(paths.out)


@isolated
def evaluate(
    model: PathArg | Model,
    data: PathArg,
    out: PathArg,
    *,
    ids_coincide: bool = False,
    ignore_input_check: bool = False,
    overlap_unchecked: bool = False,
    **options: Unpack[ScoringOptions],
) -> Results:
    """Score a model on another labelled cohort. Subjects that it was trained on are an error.

    Args:
        ids_coincide: An ID that both cohorts use, such as sub-01, is two subjects.
        ignore_input_check: Score a cohort that the model would refuse in use.
        overlap_unchecked: Score a model that came without its roster.safetensors.
    """
    from ad_ray.external.checks import Waivers
    from ad_ray.workflows.evaluate import run_evaluation

    model = model if isinstance(model, Model) else load(model)
    waivers = Waivers(ids_coincide, ignore_input_check, overlap_unchecked)
    words = ["evaluate", model.place, data]
    paths = make_paths(words, data, out, ScoringOptions, options, **vars(waivers))
    run_evaluation(model.predictor, paths, waivers, ConsoleReporter(), read_prevalence(options))
    return Results(paths.out)


@isolated
def compare(runs: Sequence[PathArg | Results], out: PathArg) -> Results:
    """Compare finished runs with the first, on the subjects that they share.

    The result's `table("comparison")` has the paired differences and their intervals.
    """
    from ad_ray.workflows.compare import run_comparison

    given = [runs] if isinstance(runs, Results) else as_list(runs)
    places = [run.path if isinstance(run, Results) else run for run in given]
    command = format_command(["compare", *places], {"out": out})
    run_comparison(list(map(resolve, places)), resolve(out), command, ConsoleReporter())
    return Results(out)


# The rest are only for the command line, and run in its process.


def demo(out: Location, **options: Unpack[TrainingOptions]) -> None:
    """Generate phantom scans in `out`, and do what `run` does with them."""
    from ad_ray.workflows.demo import run_demo

    paths = make_paths(["demo"], out / "phantoms", out, TrainingOptions, options)
    run_demo(paths, make_config(paths, options, []), ConsoleReporter())


def sweep(
    data: PathArg,
    out: PathArg,
    recipe: str,
    space: Location | None,
    parallel: int | None,
    **options: Unpack[TrainingOptions],
) -> None:
    """Compare variants of a recipe, and score the winner on other subjects.

    Args:
        space: A TOML search space, or None for the imbalance strategies.
        parallel: The most trials at once, or None for as many as fit.
    """
    from ad_ray.workflows.sweep import run_sweep

    own = {"recipe": recipe, "space": space}
    paths = make_paths(["sweep", data], data, out, TrainingOptions, options, **own)
    run_sweep(paths, make_config(paths, options, [recipe]), space, parallel, ConsoleReporter())


def reproduce(
    data: PathArg,
    out: PathArg,
    comparisons: bool,
    only: Sequence[str],
    **options: Unpack[TrainingOptions],
) -> None:
    """Put each paper's claim beside its own protocol, unseen subjects and two controls.

    Args:
        comparisons: Add the networks that the papers compare with.
        only: Glob patterns for the names of the runs to train, or none for all of them.
    """
    from ad_ray.workflows.reproduce import run_reproduction

    own = {"comparisons": comparisons, "only": only}
    paths = make_paths(["reproduce", data], data, out, TrainingOptions, options, **own)
    config = make_config(paths, options, [], prefer_recipe_task=True)
    run_reproduction(paths, config, comparisons, only, ConsoleReporter())


def ensemble(runs: Sequence[str], out: Location, prevalence: Sequence[float] = ()) -> None:
    """Combine finished runs on the same data and folds into one calibrated model."""
    from ad_ray.workflows.ensemble import run_ensemble

    command = format_command(["ensemble", *runs], {"out": out, "prevalence": prevalence})
    shares = read_prevalence({"prevalence": prevalence})
    run_ensemble(list(map(locate, runs)), out, command, ConsoleReporter(), shares)


def list_recipes() -> list[Recipe]:
    """Return the built-in recipes."""
    from ad_ray.recipes.loading import builtin_names, load_recipes

    return load_recipes(builtin_names())


def predict(
    model: PathArg,
    files: Sequence[str],
    one_subject: bool,
    csv: Location | None,
    overlays: Location | None,
    age: float | None = None,
    labels: Location | None = None,
    gpu: bool | None = None,
) -> "AnswerStream":
    """Classify slices or volumes, given as files or folders.

    Args:
        one_subject: Give one answer for all the scans, or for each visit in `labels`.
        csv: A file to write the answers to as well.
        overlays: A folder to write evidence maps to.
        age: One subject's age in years.
        labels: A table with the ages of many.
        gpu: None prepares raw scans on a GPU if there is one.
    """
    from ad_ray.workflows.predict import run_prediction

    places, reporter = list(map(locate, files)), ConsoleReporter()
    return run_prediction(
        resolve(model), places, one_subject, csv, overlays, age, labels, gpu, reporter
    )


def serve(
    model: str,
    host: str,
    port: int,
    replicas: int | None,
    gpu: bool | None,
    address: str | None,
    logs: Path | None,
) -> None:
    """Serve a model over HTTP until interrupted, and roll out any that takes its place.

    Args:
        replicas: None for one for each GPU, or for each core up to eight.
        logs: A folder in which to keep Ray's logs after it stops.
    """
    from ad_ray.workflows.serve import run_server

    run_server(model, host, port, replicas, gpu, address, logs, ConsoleReporter())

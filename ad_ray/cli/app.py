"""The `ad-ray` command."""

import json
import signal
import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ad_ray.cli import options
from ad_ray.cli.console import ConsoleReporter
from ad_ray.errors import UserError, describe_os_error, name_some
from ad_ray.recipes.schema import Protocol
from ad_ray.storage import locate, require_lasting

app = typer.Typer(
    help="Train, compare and serve Alzheimer's classifiers for brain MRI, scored on unseen "
    "people. A research tool, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def run(
    data: options.Data,
    out: options.Out,
    labels: options.Labels = None,
    recipe: Annotated[
        list[str] | None, Option(help="A member; repeat it. Default: what fits the hardware.")
    ] = None,
    task: options.TaskName = None,
    overrides: options.Overrides = None,
    folds: options.Folds = 5,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    gpu: options.Gpu = None,
    weights: options.WeightsFolder = None,
    cache: options.CacheFolder = None,
    address: options.Address = None,
) -> None:
    """Find the people, cross-validate the default recipes, and write a model and a report."""
    from ad_ray.pipeline.study import Places, Study, run_study

    study = Study(
        recipe or [], overrides or [], task, folds=folds, seed=seed, workers=workers, gpu=gpu
    )
    run_study(Places(data, out, labels, cache, address, weights), study, ConsoleReporter())


@app.command()
def demo(
    out: options.Out,
    task: options.TaskName = None,
    overrides: options.Overrides = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    gpu: options.Gpu = None,
    address: options.Address = None,
) -> None:
    """The same as run, on generated phantom scans. Needs no data and no network."""
    from ad_ray.pipeline.demo import Places, Study, run_demo

    study = Study(overrides=overrides or [], task=task, seed=seed, workers=workers, gpu=gpu)
    run_demo(Places(out / "phantoms", out, address=address), study, ConsoleReporter())


@app.command()
def audit(
    data: options.Data,
    out: options.Out,
    labels: options.Labels = None,
    recipe: Annotated[
        list[str] | None, Option(help="Also preprocess for this recipe, into the cache; repeat it.")
    ] = None,
    cache: options.CacheFolder = None,
    address: options.Address = None,
) -> None:
    """Find the labels, the people and any train/test overlap, and write manifest.csv."""
    from ad_ray.pipeline.audit import Places, run_audit

    run_audit(Places(data, out, labels, cache, address), recipe or [], ConsoleReporter())


@app.command()
def train(
    data: options.Data,
    recipe: options.Recipe,
    out: options.Out,
    labels: options.Labels = None,
    protocol: Annotated[
        Protocol, Option(help="Split by person, or by slice as the recipe's paper does.")
    ] = Protocol.SUBJECT,
    task: options.TaskName = None,
    overrides: options.Overrides = None,
    folds: options.Folds = 5,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    gpu: options.Gpu = None,
    weights: options.WeightsFolder = None,
    cache: options.CacheFolder = None,
    address: options.Address = None,
) -> None:
    """Cross-validate one recipe over people, or repeat its paper's protocol."""
    from ad_ray.pipeline.study import Places, Study, run_study

    study = Study([recipe], overrides or [], task, True, folds, seed, workers, protocol, gpu)
    run_study(Places(data, out, labels, cache, address, weights), study, ConsoleReporter())


@app.command()
def sweep(
    data: options.Data,
    out: options.Out,
    recipe: options.Recipe = "small-cnn",
    space: Annotated[
        Any,
        Option(
            metavar="FILE",
            parser=locate,
            help="A TOML search space. Default: the twelve strategies.",
        ),
    ] = None,
    labels: options.Labels = None,
    task: options.TaskName = None,
    overrides: options.Overrides = None,
    folds: options.Folds = 5,
    seed: options.Seed = 0,
    workers: Annotated[int, Option(min=1, help="Data-parallel workers in each trial.")] = 1,
    parallel: Annotated[
        int | None, Option(min=1, help="The most trials at once. Default: as many as fit.")
    ] = None,
    gpu: options.Gpu = None,
    weights: options.WeightsFolder = None,
    cache: options.CacheFolder = None,
    address: options.Address = None,
) -> None:
    """Compare imbalance strategies or hyperparameters, and score the winner on other people."""
    from ad_ray.pipeline.sweep import Places, Study, run_sweep

    study = Study([recipe], overrides or [], task, folds=folds, seed=seed, workers=workers, gpu=gpu)
    places = Places(data, out, labels, cache, address, weights)
    run_sweep(places, study, space, parallel, ConsoleReporter())


@app.command()
def reproduce(
    data: options.Data,
    out: options.Out,
    labels: options.Labels = None,
    comparisons: Annotated[
        bool, Option("--comparisons", help="Add the networks that the papers compare with.")
    ] = False,
    only: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Train just these runs, such as 'bio-ad*' or '*.paper'."),
    ] = None,
    task: options.TaskName = None,
    overrides: options.Overrides = None,
    folds: options.Folds = 5,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    gpu: options.Gpu = None,
    weights: options.WeightsFolder = None,
    cache: options.CacheFolder = None,
    address: options.Address = None,
) -> None:
    """Put each paper's claim beside its own protocol, unseen people and two controls."""
    from ad_ray.pipeline.reproduce import Places, Study, run_reproduction

    study = Study([], overrides or [], task, True, folds, seed, workers, gpu=gpu)
    places = Places(data, out, labels, cache, address, weights)
    run_reproduction(places, study, comparisons, only or [], ConsoleReporter())


@app.command()
def ensemble(
    runs: Annotated[
        list[str], Argument(metavar="RUN...", help="Finished runs on the same data and folds.")
    ],
    out: options.Out,
) -> None:
    """Combine finished runs into one calibrated model, and score it beside its best member."""
    from ad_ray.pipeline.ensemble import run_ensemble

    run_ensemble(list(map(locate, runs)), out, ConsoleReporter())


@app.command()
def recipes() -> None:
    """List the recipes."""
    from ad_ray.recipes.loading import builtin_names, load_recipes

    for recipe in load_recipes(builtin_names()):
        print(f"{recipe.name:<15}{recipe.task:<13}{recipe.description}")


@app.command()
def predict(
    model: options.Model,
    files: Annotated[list[str], Argument(metavar="FILE...", help="Slices, or folders of them.")],
    as_json: Annotated[bool, Option("--json", help="One JSON line a file, as over HTTP.")] = False,
    person: Annotated[bool, Option("--person", help="The files are one person's slices.")] = False,
    csv: Annotated[
        Any, Option(metavar="FILE", parser=locate, help="Also write a CSV file.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Write Grad-CAM overlays.")] = False,
    out: Annotated[
        Any, Option(metavar="DIR", parser=locate, help="Where overlays go.")
    ] = "explanations",
) -> None:
    """Classify slices with a trained model."""
    from ad_ray.pipeline import predict as job

    for option, place in (("--csv", csv), ("--out", explain and out)):
        if place:
            require_lasting(option, place)
            place.exists()  # A missing bucket is named before the work, not after it.
    predictor, scans = job.open_predictor(model), job.expand_folders(list(map(locate, files)))
    if not as_json:
        synthetic = " The model was trained on phantoms." * bool(predictor.index.card["synthetic"])
        print(predictor.jury.notice + synthetic, file=sys.stderr)
    rows = []
    for row in (
        [job.predict_person(predictor, scans)] if person else job.predict_each(predictor, scans)
    ):
        if explain:
            row = job.explain(predictor, row, out)
        rows.append(row)
        if as_json:
            print(json.dumps(row))
        elif "error" not in row:
            print(job.describe_answer(row))
    if csv:
        job.write_answers(csv, predictor, rows)
    if failed := [f"{row['file']}: {row['error']}" for row in rows if "error" in row]:
        raise UserError("No answer for:\n  " + name_some(failed, 10, separator="\n  "))


@app.command()
def serve(
    model: options.Model,
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    host: Annotated[
        str, Option(help="Any but a loopback address needs a key in AD_RAY_API_KEY.")
    ] = "127.0.0.1",
    replicas: Annotated[
        int | None, Option(min=1, help="Default: one for each GPU, or for each core up to eight.")
    ] = None,
    address: options.Address = None,
) -> None:
    """Serve the model and its upload page until interrupted, following changes to MODEL."""
    from ad_ray.pipeline.serve import run_server

    run_server(model, host, port, replicas, address, ConsoleReporter())


def main(*command: str) -> None:
    # Closing the terminal then unwinds, and so stops Ray, as Ctrl-C does. Under nohup it does not.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app([*command, *sys.argv[1:]], prog_name="ad-ray")
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {describe_os_error(error)}")

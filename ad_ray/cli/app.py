"""The `ad-ray` command: each subcommand's arguments, and one call of `api`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

from ad_ray import api
from ad_ray.api.options import TrainingOptions
from ad_ray.cli import options
from ad_ray.errors import UserError, describe_os_error
from ad_ray.process.caller import in_this_process
from ad_ray.process.setup import own_process
from ad_ray.recipes.schema import Protocol
from ad_ray.storage import locate

app = typer.Typer(
    help="Train, compare and serve Alzheimer's classifiers for brain MRI, scored on unseen "
    "people. A research tool, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def _start_no_child(context: Context) -> None:
    context.with_resource(in_this_process())


def _shared(context: Context) -> Any:
    """The values of those of the command's options that it shares with the commands that train."""
    return {k: v for k, v in context.params.items() if k in TrainingOptions.__optional_keys__}


@app.command()
def run(
    context: Context,
    data: options.Data,
    out: options.Out,
    labels: options.Labels = None,
    where: options.Where = None,
    exclude: options.Exclude = None,
    recipe: Annotated[
        list[str] | None, Option(help="A member; repeat it. Default: what fits the hardware.")
    ] = None,
    task: options.TaskName = None,
    overrides: options.Overrides = None,
    folds: options.Folds = 5,
    splits: options.Splits = None,
    repeats: options.Repeats = 1,
    target: options.Target = None,
    age_adjustment: options.AgeAdjustment = True,
    prevalence: options.Prevalence = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    gpu: options.Gpu = None,
    weights: options.WeightsFolder = None,
    cache: options.CacheFolder = None,
    address: options.Address = None,
) -> None:
    """Find the people, cross-validate the default recipes, and write a model and a report."""
    api.run(data, out, recipe or [], **_shared(context))


@app.command()
def demo(
    context: Context,
    out: options.Out,
    task: options.TaskName = None,
    overrides: options.Overrides = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    gpu: options.Gpu = None,
    address: options.Address = None,
) -> None:
    """The same as run, on generated phantom scans. Needs no data and no network."""
    api.demo(out, **_shared(context))


@app.command()
def audit(
    context: Context,
    data: options.Data,
    out: options.Out,
    labels: options.Labels = None,
    where: options.Where = None,
    exclude: options.Exclude = None,
    recipe: Annotated[
        list[str] | None, Option(help="Also preprocess for this recipe, into the cache; repeat it.")
    ] = None,
    cache: options.CacheFolder = None,
    address: options.Address = None,
) -> None:
    """Find the labels, people, duplicates, leaks and shortcuts, and write a report."""
    api.audit(data, out, recipe or [], **_shared(context))


@app.command()
def prepare(
    scans: Annotated[
        str,
        Argument(
            metavar="SCANS",
            help="A T1 scan, or a folder or archive of them, here or on s3://.",
            show_default=False,
        ),
    ],
    out: options.Out,
    gpu: options.Gpu = None,
    cache: options.CacheFolder = None,
    address: options.Address = None,
) -> None:
    """Strip, correct and register T1 scans, check their quality, and write them as NIfTI files."""
    api.prepare(scans, out, gpu=gpu, cache=cache, address=address)


@app.command()
def train(
    context: Context,
    data: options.Data,
    recipe: options.Recipe,
    out: options.Out,
    labels: options.Labels = None,
    where: options.Where = None,
    exclude: options.Exclude = None,
    protocol: Annotated[
        Protocol, Option(help="Split by person, or by slice as the recipe's paper does.")
    ] = Protocol.SUBJECT,
    task: options.TaskName = None,
    overrides: options.Overrides = None,
    folds: options.Folds = 5,
    splits: options.Splits = None,
    repeats: options.Repeats = 1,
    target: options.Target = None,
    age_adjustment: options.AgeAdjustment = True,
    prevalence: options.Prevalence = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    gpu: options.Gpu = None,
    weights: options.WeightsFolder = None,
    cache: options.CacheFolder = None,
    address: options.Address = None,
) -> None:
    """Cross-validate one recipe over people, or repeat its paper's protocol."""
    api.train(data, recipe, out, protocol, **_shared(context))


@app.command()
def evaluate(
    context: Context,
    model: options.Model,
    data: options.Data,
    out: options.Out,
    labels: options.Labels = None,
    where: options.Where = None,
    exclude: options.Exclude = None,
    prevalence: options.Prevalence = None,
    ids_coincide: Annotated[
        bool,
        Option(
            "--ids-coincide", help="An ID that both cohorts use, such as sub-01, is two people."
        ),
    ] = False,
    ignore_input_check: Annotated[
        bool, Option("--ignore-input-check", help="Score a cohort that the model refuses in use.")
    ] = False,
    overlap_unchecked: Annotated[
        bool, Option("--overlap-unchecked", help="Score a model that came without its roster.")
    ] = False,
    cache: options.CacheFolder = None,
    address: options.Address = None,
) -> None:
    """Score a model on another labelled cohort. People that it trained on are an error."""
    api.evaluate(
        model,
        data,
        out,
        ids_coincide=ids_coincide,
        ignore_input_check=ignore_input_check,
        overlap_unchecked=overlap_unchecked,
        **_shared(context),
    )


@app.command()
def sweep(
    context: Context,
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
    where: options.Where = None,
    exclude: options.Exclude = None,
    task: options.TaskName = None,
    overrides: options.Overrides = None,
    folds: options.Folds = 5,
    splits: options.Splits = None,
    age_adjustment: options.AgeAdjustment = True,
    prevalence: options.Prevalence = None,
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
    api.sweep(data, out, recipe, space, parallel, **_shared(context))


@app.command()
def reproduce(
    context: Context,
    data: options.Data,
    out: options.Out,
    labels: options.Labels = None,
    where: options.Where = None,
    exclude: options.Exclude = None,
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
    splits: options.Splits = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    gpu: options.Gpu = None,
    weights: options.WeightsFolder = None,
    cache: options.CacheFolder = None,
    address: options.Address = None,
) -> None:
    """Put each paper's claim beside its own protocol, unseen people and two controls."""
    api.reproduce(data, out, comparisons, only or [], **_shared(context))


@app.command()
def ensemble(
    runs: Annotated[
        list[str], Argument(metavar="RUN...", help="Finished runs on the same data and folds.")
    ],
    out: options.Out,
    prevalence: options.Prevalence = None,
) -> None:
    """Combine finished runs into one calibrated model, and score it beside its best member."""
    api.ensemble(runs, out, prevalence or [])


@app.command()
def compare(
    runs: Annotated[
        list[str], Argument(metavar="RUN...", help="Finished runs. The first is the reference.")
    ],
    out: options.Out,
) -> None:
    """Give the paired differences between runs, on the people that they share."""
    api.compare(runs, out)


@app.command()
def recipes() -> None:
    """List the recipes."""
    for recipe in api.list_recipes():
        print(f"{recipe.name:<15}{recipe.task:<13}{recipe.description}")


@app.command()
def predict(
    model: options.Model,
    files: Annotated[
        list[str], Argument(metavar="FILE...", help="Slices, volumes, or folders of them.")
    ],
    as_json: Annotated[bool, Option("--json", help="One JSON line a scan, as over HTTP.")] = False,
    person: Annotated[
        bool,
        Option("--person", help="One answer for all the files, or for each person in --labels."),
    ] = False,
    age: Annotated[
        float | None, Option(metavar="YEARS", help="One person's age. Default: a DICOM header's.")
    ] = None,
    labels: Annotated[
        Any, Option(metavar="TABLE", parser=locate, help="Many ages: age, and path or subject.")
    ] = None,
    csv: Annotated[
        Any, Option(metavar="FILE", parser=locate, help="Also write a CSV file.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Write evidence maps.")] = False,
    out: Annotated[
        Any, Option(metavar="DIR", parser=locate, help="Where overlays go.")
    ] = "explanations",
    gpu: Annotated[
        bool | None,
        Option(
            "--gpu/--no-gpu", help="Default: for raw scans, if there is one.", show_default=False
        ),
    ] = None,
) -> None:
    """Classify slices or volumes with a trained model."""
    from ad_ray.cli.printing import describe_answer

    answers = api.predict(model, files, person, csv, out if explain else None, age, labels, gpu)
    if not as_json:
        print(answers.notice, file=sys.stderr)
    for row in answers.rows:
        if as_json:
            print(json.dumps(row))
        elif "error" not in row:
            print(describe_answer(row))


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
    gpu: Annotated[
        bool | None,
        Option("--gpu/--no-gpu", help="Default: if the cluster has one.", show_default=False),
    ] = None,
    address: options.Address = None,
    logs: Annotated[
        Path | None, Option(help="Keep Ray's logs after it stops, in a new folder inside this one.")
    ] = None,
) -> None:
    """Serve the model and its upload page until interrupted, following changes to MODEL."""
    api.serve(model, host, port, replicas, gpu, address, logs)


def main(*command: str) -> None:
    """Run the command line, after any words in `command`. A user's error ends with its message."""
    try:
        with own_process():
            app([*command, *sys.argv[1:]], prog_name="ad-ray")
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {describe_os_error(error)}")

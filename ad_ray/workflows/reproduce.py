"""`reproduce`: every paper under its own protocol, on unseen subjects, and with shuffled diagnoses.

Each is an ordinary run folder under runs/, so each resumes, and has its own report and model.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import chain

from ad_ray.auditing.audit import Scope
from ad_ray.distributed.capacity import Cluster, WorkerResources
from ad_ray.errors import LostWorkerError, StorageError, UserError, name_some
from ad_ray.inference.bundle import ROSTER_FILE
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.loading import builtin_names, load_recipes
from ad_ray.recipes.schema import Recipe, Variant
from ad_ray.runs.outputs.held_out import LOGITS_FILE
from ad_ray.runs.outputs.portrait import portray
from ad_ray.runs.outputs.results import write_results
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.plan import Plan, RunConfig, describe_recipes
from ad_ray.runs.run_folder import open_run_folder
from ad_ray.runs.start import Start
from ad_ray.runs.workshop import Workshop
from ad_ray.storage import Location
from ad_ray.workflows.reproduction_table import COLUMNS, Row, Table, control_row
from ad_ray.workflows.reproduction_time import describe_time


@dataclass(frozen=True)
class Run:
    paper: str
    recipe: Recipe
    config: RunConfig
    path: Location


def run_reproduction(
    paths: RunPaths, config: RunConfig, comparisons: bool, only: Sequence[str], reporter: Reporter
) -> None:
    out = paths.out.absolute()
    rows = list(_rows(out))
    runs = _select([run for row in rows for run in _runs(row, config, comparisons)], only)
    start = Start.checked(paths, config, list(dict.fromkeys(r.recipe for r in runs)), reporter)
    with open_run_folder(out) as folder, ExitStack() as locks:
        settings = {
            **config.settings(start.source.images),
            "command": "reproduce",
            "task": config.task,
        }
        folder.require_same(settings)
        folders = [locks.enter_context(open_run_folder(run.path)) for run in runs]
        for run, own in zip(runs, folders, strict=True):
            own.require_same(describe_recipes([run.recipe]))
        # Entered first, so that Ray has stopped before an interrupted command writes its table.
        ending = locks.enter_context(ExitStack())
        with start.on_ray(folder, config.workers, config.gpu) as (cluster, resources):
            scope = Scope([run.recipe.preprocessing for run in runs], splits=config.splits)
            workshop = start.open_workshop(scope)
            left: dict[str, list[Plan]] = defaultdict(list)
            for run, own in zip(runs, folders, strict=True):
                plan = workshop.plan(own, run.config, [run.recipe])
                if not _is_published(plan):
                    left[run.paper].append(plan)
            folder.claim(settings)
            workshop.audit.write(folder.path)
            reporter.say(f"Runs left to train: {sum(map(len, left.values()))}; {cluster}.")
            table = Table(out, rows, control_row(workshop, config), workshop.audit)
            table.write()
            ending.callback(_write_what_finished, workshop, left, table)
            if left:
                reporter.say(describe_time(left, workshop, resources))
            # A paper at a time: its runs share their inputs, and the table grows as they finish.
            failures = []
            for plans in left.values():
                workshop.forget_inputs()
                failures += _train_paper(workshop, plans, table, cluster, resources)
                table.write()
    if failures:
        raise UserError(f"Some runs did not finish. {' '.join(failures)}")


def _train_paper(
    workshop: Workshop,
    plans: list[Plan],
    table: Table,
    cluster: Cluster,
    resources: WorkerResources,
) -> list[str]:
    """A run that cannot be done is noted in the table. Returns the failures in training."""
    possible, failures = [], []
    for plan in plans:
        try:
            workshop.claim(plan)
            possible.append(plan)
        except UserError as error:
            table.obstacles[plan.folder.path] = str(error)
            workshop.reporter.say(f"Skipping {plan.folder.path.name}. {error}")
    waiting = possible
    while waiting:
        try:
            workshop.train(waiting, cluster, resources)
        except (LostWorkerError, StorageError) as error:
            failures.append(str(error))
            break
        except UserError as error:  # Such as a divergence, in the first that is unfinished.
            failures.append(str(error))
        waiting = [plan for plan in waiting if plan.unfinished(plan.recipes[0])][1:]
    _publish_finished(workshop, possible)
    return failures


def _is_published(plan: Plan) -> bool:
    wanted = ["report.html", ROSTER_FILE, *[LOGITS_FILE] * plan.by_subjects]
    return all((plan.folder.path / name).is_file() for name in wanted)


def _publish_finished(workshop: Workshop, plans: Iterable[Plan]) -> None:
    for plan in plans:
        if not (plan.unfinished(plan.recipes[0]) or _is_published(plan)):
            verdict = write_results(plan, workshop, portray(plan, workshop))
            workshop.reporter.say(f"{plan.folder.path.name}: {verdict}")


def _write_what_finished(workshop: Workshop, left: dict[str, list[Plan]], table: Table) -> None:
    _publish_finished(workshop, chain(*left.values()))
    workshop.reporter.say(table.write())
    workshop.reporter.say(f"Report: {table.out / 'report.html'}")


def _rows(out: Location) -> Iterator[Row]:
    papers = [recipe for recipe in load_recipes(builtin_names()) if recipe.paper.claim]
    for recipe in sorted(papers, key=_slowness):
        main = Variant(name="", set=(), claim=recipe.paper.claim)
        for variant in (main, *recipe.paper.variants, *recipe.paper.comparisons):
            name = f"{recipe.name}-{variant.name}".rstrip("-")
            # A variant that only splits otherwise is the same recipe on unseen subjects.
            changes_method = not all(change.startswith("paper.") for change in variant.set)
            columns = ["paper", "unseen"][: 1 + changes_method] if variant.name else list(COLUMNS)
            runs = {column: out / "runs" / f"{name}.{column}" for column in columns}
            yield Row(name, recipe.name, variant, variant in recipe.paper.comparisons, runs)


def _slowness(recipe: Recipe) -> tuple[bool, int]:
    return recipe.fine_tunes, recipe.preprocessing.height * recipe.preprocessing.width


def _runs(row: Row, config: RunConfig, comparisons: bool) -> Iterator[Run]:
    if row.is_comparison and not comparisons:
        return
    (recipe,) = load_recipes([row.paper], [*row.variant.set, *config.overrides])
    paper = recipe.paper.model_copy(update={"claim": row.variant.claim})
    recipe = recipe.model_copy(update={"name": row.name, "paper": paper})
    for column, path in row.runs.items():
        protocol, shuffled = COLUMNS[column]
        yield Run(row.paper, recipe, replace(config, protocol=protocol, shuffled=shuffled), path)


def _select(runs: list[Run], patterns: Sequence[str]) -> list[Run]:
    names = [run.path.name for run in runs]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UserError(f"--only {pattern} matches no run. They are {name_some(names, 20)}.")
    return [r for r in runs if any(fnmatchcase(r.path.name, p) for p in patterns or ["*"])]

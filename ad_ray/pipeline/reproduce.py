"""`reproduce`: every paper under its own protocol, on unseen people, and with shuffled diagnoses.

Each is an ordinary run folder under runs/, so each resumes, and has its own report and model.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path

from ad_ray.distributed.runtime import ray_session
from ad_ray.errors import UserError, name_some
from ad_ray.pipeline.audit import Places, audit_source
from ad_ray.pipeline.plan import Study, describe_recipes
from ad_ray.pipeline.reporter import Reporter
from ad_ray.pipeline.reproduction_table import COLUMNS, Row, control_row, write_table
from ad_ray.pipeline.results import write_results
from ad_ray.pipeline.run_folder import open_run_folder
from ad_ray.pipeline.study import check_before_ray
from ad_ray.pipeline.workshop import Workshop
from ad_ray.recipes.loading import builtin_names, load_recipes
from ad_ray.recipes.schema import Recipe, Variant


@dataclass(frozen=True)
class Run:
    paper: str
    recipe: Recipe
    study: Study
    path: Path


def run_reproduction(
    places: Places, study: Study, comparisons: bool, only: Sequence[str], reporter: Reporter
) -> None:
    out = places.out.absolute()
    rows = list(_rows(out))
    runs = _select([run for row in rows for run in _runs(row, study, comparisons)], only)
    source, weights = check_before_ray(places, study, list(dict.fromkeys(r.recipe for r in runs)))
    with open_run_folder(out) as folder:
        settings = {"command": "reproduce", **study.settings(source.images), "task": study.task}
        folder.require_same(settings)
        for run in filter(lambda run: run.path.exists(), runs):
            with open_run_folder(run.path) as begun:
                begun.require_same(describe_recipes([run.recipe]))
        cache = places.open_cache()
        with ray_session(places.address, out / "logs") as cluster:
            from ad_ray.distributed.train import choose_workers

            workers = choose_workers(cluster, study.workers)
            runs = [run for run in runs if not (run.path / "report.html").exists()]
            reporter.say(f"{len(runs)} runs are left to train: {cluster}.")
            audit = audit_source(source, cache, [r.recipe.preprocessing for r in runs], reporter)
            folder.claim(settings)
            audit.write(folder)
            control = control_row(Workshop(source, cache, audit, weights, reporter), study)
            # A paper at a time: its runs share their inputs, and the table grows as they finish.
            for _, group in groupby(runs, lambda run: run.paper):
                workshop = Workshop(source, cache, audit, weights, reporter)
                with ExitStack() as stack:
                    plans = [
                        workshop.plan(
                            stack.enter_context(open_run_folder(run.path)), run.study, [run.recipe]
                        )
                        for run in group
                    ]
                    workshop.train(plans, out, cluster, workers)
                    for plan in plans:
                        reporter.say(f"{plan.folder.path.name}: {write_results(plan, workshop)}")
                write_table(out, rows, control, audit)
        reporter.say(write_table(out, rows, control, audit))
    reporter.say(f"Report: {out / 'report.html'}")


def _rows(out: Path) -> Iterator[Row]:
    papers = [recipe for recipe in load_recipes(builtin_names()) if recipe.paper.claim]
    # The quickest first.
    for recipe in sorted(papers, key=lambda r: r.preprocessing.height * r.preprocessing.width):
        main = Variant(name="", set=(), claim=recipe.paper.claim)
        for variant in (main, *recipe.paper.variants, *recipe.paper.comparisons):
            name = f"{recipe.name}-{variant.name}".rstrip("-")
            # A variant that only splits otherwise is the same recipe on unseen people.
            changes_method = not all(change.startswith("paper.") for change in variant.set)
            columns = ["paper", "unseen"][: 1 + changes_method] if variant.name else list(COLUMNS)
            runs = {column: out / "runs" / f"{name}.{column}" for column in columns}
            yield Row(name, recipe.name, variant, variant in recipe.paper.comparisons, runs)


def _runs(row: Row, study: Study, comparisons: bool) -> Iterator[Run]:
    if row.is_comparison and not comparisons:
        return
    (recipe,) = load_recipes([row.paper], [*row.variant.set, *study.overrides])
    paper = recipe.paper.model_copy(update={"claim": row.variant.claim})
    recipe = recipe.model_copy(update={"name": row.name, "paper": paper})
    for column, path in row.runs.items():
        protocol, shuffled = COLUMNS[column]
        yield Run(row.paper, recipe, replace(study, protocol=protocol, shuffled=shuffled), path)


def _select(runs: list[Run], patterns: Sequence[str]) -> list[Run]:
    names = [run.path.name for run in runs]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UserError(f"--only {pattern} matches no run. They are {name_some(names, 20)}.")
    return [r for r in runs if any(fnmatchcase(r.path.name, p) for p in patterns or ["*"])]

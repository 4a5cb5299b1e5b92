"""The papers' experiments, and the runs that reproduce each one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from ad_ray.errors import UserError, name_some
from ad_ray.recipes.loading import builtin_names, load_recipes
from ad_ray.recipes.schema import Protocol, Recipe, Variant
from ad_ray.runs.config import RunConfig
from ad_ray.storage import Location

# Each column of the table has a protocol, and may have its diagnoses shuffled.
COLUMNS = {
    "paper": (Protocol.PAPER, False),
    "shuffled": (Protocol.PAPER, True),
    "unseen": (Protocol.SUBJECT, False),
}


@dataclass(frozen=True)
class Experiment:
    """One result of a paper, which is a line of the table."""

    name: str
    paper: str  # The name of its recipe.
    variant: Variant
    is_comparison: bool
    folders: dict[str, Location]  # Of its runs, by column.


@dataclass(frozen=True)
class ExperimentRun:
    """An experiment under one column's protocol."""

    paper: str
    recipe: Recipe
    config: RunConfig
    path: Location


def config_for(column: str, config: RunConfig) -> RunConfig:
    """Return the user's options, with a column's protocol and shuffling.

    No paper adjusts for age, so no column does.
    """
    protocol, shuffled = COLUMNS[column]
    return replace(config, protocol=protocol, shuffled=shuffled, age_adjustment=False)


def list_experiments(out: Location) -> list[Experiment]:
    """Return the experiments of every built-in recipe with a claim, the quickest papers first."""
    papers = [recipe for recipe in load_recipes(builtin_names()) if recipe.paper.claim]
    return [one for recipe in sorted(papers, key=_slowness) for one in _experiments(recipe, out)]


def select_runs(
    experiments: Sequence[Experiment], config: RunConfig, comparisons: bool, patterns: Sequence[str]
) -> list[ExperimentRun]:
    """Return the runs whose folders' names match any of the glob `patterns`, or all if none.

    Args:
        comparisons: Whether to include the networks that the papers compare with.
    """
    wanted = [one for one in experiments if comparisons or not one.is_comparison]
    runs = [run for one in wanted for run in _runs(one, config)]
    names = [run.path.name for run in runs]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UserError(f"--only {pattern} matches no run. They are {name_some(names, 20)}.")
    return [r for r in runs if any(fnmatchcase(r.path.name, p) for p in patterns or ["*"])]


def _slowness(recipe: Recipe) -> tuple[bool, int]:
    return recipe.fine_tunes, recipe.preprocessing.height * recipe.preprocessing.width


def _experiments(recipe: Recipe, out: Location) -> Iterator[Experiment]:
    main = Variant(name="", set=(), claim=recipe.paper.claim)
    for variant in (main, *recipe.paper.variants, *recipe.paper.comparisons):
        name = f"{recipe.name}-{variant.name}".rstrip("-")
        # A variant that only splits otherwise is the same recipe on unseen subjects.
        changes_method = not all(change.startswith("paper.") for change in variant.set)
        columns = ["paper", "unseen"][: 1 + changes_method] if variant.name else list(COLUMNS)
        folders = {column: out / "runs" / f"{name}.{column}" for column in columns}
        yield Experiment(name, recipe.name, variant, variant in recipe.paper.comparisons, folders)


def _runs(experiment: Experiment, config: RunConfig) -> Iterator[ExperimentRun]:
    (recipe,) = load_recipes([experiment.paper], [*experiment.variant.set, *config.overrides])
    paper = recipe.paper.model_copy(update={"claim": experiment.variant.claim})
    recipe = recipe.model_copy(update={"name": experiment.name, "paper": paper})
    for column, path in experiment.folders.items():
        yield ExperimentRun(experiment.paper, recipe, config_for(column, config), path)

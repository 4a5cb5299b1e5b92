"""The first stage of every command that trains: check what it was given."""

from collections.abc import Sequence
from dataclasses import dataclass

from ad_ray.data.classes import apply_task, require_two_classes
from ad_ray.data.source import Source
from ad_ray.models.pretrained import Pretrained
from ad_ray.preprocessing.cache import Cache
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.config import RunConfig
from ad_ray.runs.paths import RunPaths
from ad_ray.training.recipe_check import check_recipe


@dataclass(frozen=True)
class Inputs:
    """The listed scans, not yet decoded, and the recipes' pretrained weights."""

    paths: RunPaths
    source: Source
    cache: Cache
    weights: Pretrained
    recipes: list[Recipe]  # Read now: a submitted job later leaves its working directory.


def check_inputs(paths: RunPaths, config: RunConfig, recipes: Sequence[Recipe]) -> Inputs:
    """List the scans and fetch the weights, refusing whatever can be refused before Ray starts."""
    for recipe in recipes:
        check_recipe(recipe)
    paths.require_kept("--splits", config.splits.file if config.splits else None)
    source = paths.read_source(splits=config.splits)
    require_two_classes(source.images["label"])
    apply_task(source.images["label"].tolist(), config.task)
    weights = Pretrained(paths.weights)
    for recipe in recipes:
        weights.of(recipe)
    return Inputs(paths, source, paths.open_cache(), weights, list(recipes))

"""The first stage of every command that trains: check what it was given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ad_ray.auditing.chain_choice import needs_chain
from ad_ray.data.classes import apply_task, ordered, require_two_classes
from ad_ray.data.source import Source
from ad_ray.models.pretrained import Pretrained
from ad_ray.preprocessing.cache import Cache
from ad_ray.preprocessing.chain_settings import ChainSettings
from ad_ray.preprocessing.t1.chain import CHAIN_VERSION
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.config import RunConfig
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.run_folder import RunFolder
from ad_ray.training.losses.ordinal import require_order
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
    source = paths.read_source(splits=config.splits, target=config.target)
    if config.target is None:
        require_two_classes(source.images["label"])
        classes = ordered(apply_task(source.images["label"].tolist(), config.task))
        for recipe in recipes:
            require_order(recipe, classes)
    weights = Pretrained(paths.weights)
    for recipe in recipes:
        weights.of(recipe)
    return Inputs(paths, source, paths.open_cache(), weights, list(recipes))


def choose_preparation(inputs: Inputs, folder: RunFolder, reporter: Reporter) -> Inputs:
    """Decide whether the volumes go through the chain. A resumed run keeps what it began with."""
    recorded = folder.settings
    if recorded.get("chain") if recorded else needs_chain(inputs.source, reporter):
        return replace(inputs, cache=replace(inputs.cache, chain=ChainSettings(CHAIN_VERSION)))
    if (inputs.source.images["slice"] >= 0).any():
        reason = "as this run began" if recorded else "since they are stripped and aligned already"
        reporter.say(f"The volumes are cut as they are, {reason}.")
    return inputs

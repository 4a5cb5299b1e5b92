"""The first stage of a regression: check what it was given, and read its target."""

from collections.abc import Sequence
from dataclasses import replace

from ad_ray.data.target import separate_target
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.config import RunConfig
from ad_ray.runs.inputs import Inputs, check_inputs
from ad_ray.runs.paths import RunPaths
from ad_ray.runs.regression.config import (
    RegressionConfig,
    for_regression,
    require_regression_options,
)


def check_regression_inputs(
    paths: RunPaths, config: RunConfig, recipes: Sequence[Recipe]
) -> tuple[Inputs, RegressionConfig]:
    """Do as `check_inputs` does. Also return the options, fixed to these recipes and values."""
    assert config.target is not None
    require_regression_options(config)
    adapted = [for_regression(recipe, config.overrides) for recipe in recipes]
    inputs = check_inputs(paths, config, [recipe for recipe, _ in adapted])
    notes = [*inputs.source.notes, *(note for _, own in adapted for note in own)]
    source, target = separate_target(replace(inputs.source, notes=notes), config.target)
    regression = RegressionConfig.of(replace(config, recipes=[r.name for r in recipes]), target)
    if "subject" in source.images:
        regression.require_enough_subjects(source.images["subject"].nunique())
    return replace(inputs, source=source), regression

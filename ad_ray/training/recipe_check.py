"""Refuse, before any work, a recipe whose parts do not fit together."""

import warnings

import torch

from ad_ray.errors import UserError
from ad_ray.models.registry import build_network
from ad_ray.preprocessing.steps import check_steps
from ad_ray.recipes.schema import GradientRecipe, Recipe
from ad_ray.training.imbalance import STRATEGIES


def check_recipe(recipe: Recipe) -> None:
    size = recipe.preprocessing
    check_steps(size)
    if not isinstance(recipe, GradientRecipe):
        if recipe.network != "tissue-linear" or recipe.paper.split == "originals":
            raise UserError(
                f"Recipe {recipe.name}: method 'logistic' needs network 'tissue-linear', "
                "and original images to fit on."
            )
    elif recipe.imbalance not in STRATEGIES:
        raise UserError(
            f"Recipe {recipe.name}: there is no imbalance strategy '{recipe.imbalance}'. "
            f"The strategies are {', '.join(STRATEGIES)}."
        )
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():  # About empty layers.
            build_network(recipe, classes=2).eval()(torch.zeros(1, 1, size.height, size.width))
    except (RuntimeError, AssertionError) as error:  # timm asserts what sizes it takes.
        network = ", ".join(recipe.backbones) or recipe.network
        raise UserError(
            f"Recipe {recipe.name}: {size.height}×{size.width} is too small for {network}, "
            "or not a size that it takes."
        ) from error

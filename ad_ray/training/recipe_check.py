"""Refuse, before any work, a recipe whose parts do not fit together."""

import warnings

import torch

from ad_ray.errors import UserError
from ad_ray.models.registry import build_network
from ad_ray.preprocessing.steps import check_preprocessing
from ad_ray.recipes.schema import Recipe
from ad_ray.training.methods import method_of


def check_recipe(recipe: Recipe) -> None:
    """Raise `UserError` unless the recipe's steps, method and network can work together."""
    size = recipe.preprocessing
    check_preprocessing(size)
    method_of(recipe).check()
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():  # About empty layers.
            build_network(recipe, classes=2).eval()(torch.zeros(1, 1, size.height, size.width))
    except (RuntimeError, AssertionError) as error:  # timm asserts what sizes it takes.
        network = ", ".join(recipe.backbones) or recipe.network
        raise UserError(
            f"Recipe {recipe.name}: {size.height}×{size.width} is too small for {network}, "
            "or not a size that it takes."
        ) from error

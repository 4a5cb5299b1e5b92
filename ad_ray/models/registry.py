"""Register networks under the names that recipes use, and build a recipe's network."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from ad_ray.errors import UserError
from ad_ray.models.architectures import (
    Architecture,
    FromScratch,
    HeadBuilder,
    HeadOnBackbones,
    LinearModel,
    LinearModelBuilder,
    NetworkBuilder,
)
from ad_ray.models.pretrained import Arrays, load_backbones
from ad_ray.recipes.registry import Registry
from ad_ray.recipes.schema import Recipe

# By a recipe's `method` and `network`.
_ARCHITECTURES: Registry[tuple[str, str], Architecture[Any]] = Registry("ad_ray.models.networks")


def register_network[F: NetworkBuilder](name: str) -> Callable[[F], F]:
    """Register a function from a `NetworkConfig` to a network that is trained from scratch."""
    return _decorator("gradient", name, FromScratch)


def register_head[F: HeadBuilder](name: str, as_pretrained: bool = False) -> Callable[[F], F]:
    """Register a function from a `HeadConfig` to a head, which goes on a recipe's backbones.

    Args:
        as_pretrained: Normalise the images and average each last map, as in the backbones'
            pretraining. Otherwise they get images in 0–1, and the head gets their whole maps.
    """
    return _decorator("gradient", name, partial(HeadOnBackbones, as_pretrained=as_pretrained))


def register_linear_model[F: LinearModelBuilder](name: str) -> Callable[[F], F]:
    """Register a function from a `NetworkConfig` and backbones to a model of the logistic method.

    The model must have the submodules `features`, which is never trained, and a linear `head`.
    The logistic method scales tissue features, and so trains only the one named tissue-linear.
    """
    return _decorator("logistic", name, LinearModel)


def _decorator[F](
    method: str, name: str, kind: Callable[[Any], Architecture[Any]]
) -> Callable[[F], F]:
    def register(builder: F) -> F:
        _ARCHITECTURES.add((method, name), kind(builder))
        return builder

    return register


def build_network(
    recipe: Recipe, classes: int, pretrained: Mapping[str, Arrays] | None = None
) -> nn.Module:
    """Build the recipe's network, from (batch, 1, height, width) images to (batch, classes) logits.

    Args:
        pretrained: The backbones' weights, from `Pretrained.of`. Without them the backbones are
            random, which serves only to check a recipe or to load trained weights into.

    Raises:
        UserError: If the network is unknown, or does not go with the recipe's backbones.
    """
    network = _architecture_of(recipe).build(recipe, classes, load_backbones(recipe, pretrained))
    return network.to(memory_format=torch.channels_last)


def fixed_features_key(recipe: Recipe) -> Hashable:
    """Identify the network's fixed features, or return None if training changes them.

    Fixed features can be computed once for each image, and only the network's `head` is trained.
    Recipes with the same key give an image the same features.
    """
    is_fixed = _architecture_of(recipe).has_fixed_features(recipe)
    return (recipe.network, recipe.backbones) if is_fixed else None


def _architecture_of(recipe: Recipe) -> Architecture[Any]:
    known = {name: one for (method, name), one in _ARCHITECTURES.items() if method == recipe.method}
    heads = sorted(name for name, one in known.items() if one.needs_backbones)
    if recipe.network not in known:
        raise UserError(
            f"Recipe {recipe.name}: there is no network '{recipe.network}'. The networks are "
            f"{', '.join(sorted(known.keys() - heads) + heads)}; a timm name goes in backbones."
        )
    chosen = known[recipe.network]
    fits = chosen.takes_backbones if recipe.backbones else not chosen.needs_backbones
    if not fits:
        raise UserError(
            f"Recipe {recipe.name}: the networks {', '.join(heads)} need backbones, "
            "and the others take none."
        )
    return chosen

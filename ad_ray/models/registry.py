"""Networks by the name that recipes use."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ad_ray.errors import UserError
from ad_ray.models import papers
from ad_ray.models.layers import PatchMask
from ad_ray.models.pretrained import Arrays
from ad_ray.models.small_cnn import small_cnn
from ad_ray.models.tissue import tissue_linear
from ad_ray.recipes.schema import GradientRecipe, Recipe

# Each is called with classes, height, width, dropout and map_dropout.
NETWORKS: dict[str, Callable[[int, int, int, float, float], nn.Module]] = {
    "cnn32": papers.cnn32,
    "cnn32-strided": partial(papers.cnn32, last_stride=2),
    "light-cnn": papers.light_cnn,
    "small-cnn": small_cnn,
    "tinynet": papers.tinynet,
    "tissue-linear": tissue_linear,
}
# These go on a recipe's backbones. Each is called with features, classes and dropout.
HEADS: dict[str, Callable[[int, int, float], nn.Module]] = {
    "bio-ad": papers.bio_ad_head,
    "hybrid": papers.hybrid_head,
    "transfer": papers.linear_head,
}


def build_network(
    recipe: Recipe, classes: int, pretrained: Mapping[str, Arrays] | None = None
) -> nn.Module:
    """Without `pretrained`, backbones are shells to be checked or loaded, and not trained."""
    size = recipe.preprocessing.height, recipe.preprocessing.width
    if recipe.network not in NETWORKS | HEADS:
        raise UserError(
            f"Recipe {recipe.name}: there is no network '{recipe.network}'. The networks are "
            f"{', '.join(NETWORKS | HEADS)}; a timm name goes in backbones."
        )
    if not isinstance(recipe, GradientRecipe):
        if not recipe.backbones:
            return tissue_linear(classes, *size, 0, 0)
        from ad_ray.models.texture import tissue_and_texture

        network = tissue_and_texture(_backbones(recipe, pretrained), classes, *size)
        return network.to(memory_format=torch.channels_last)
    if (recipe.network in HEADS) != bool(recipe.backbones):
        raise UserError(
            f"Recipe {recipe.name}: the networks {', '.join(HEADS)} need backbones, "
            "and the others take none."
        )
    if recipe.backbones:
        network = _on_backbones(recipe, classes, pretrained)
    else:
        network = NETWORKS[recipe.network](classes, *size, recipe.dropout, recipe.map_dropout)
    if recipe.select_features:
        network = nn.Sequential(PatchMask(*size), network)
    return network.to(memory_format=torch.channels_last)


def _backbones(recipe: Recipe, pretrained: Mapping[str, Arrays] | None) -> list[Any]:
    from ad_ray.models.backbones import create_backbone  # timm imports slowly.

    size = recipe.preprocessing.height, recipe.preprocessing.width
    backbones = [create_backbone(name, *size) for name in recipe.backbones]
    if pretrained is not None:
        for name, backbone in zip(recipe.backbones, backbones, strict=True):
            backbone.load_state_dict({k: torch.tensor(a) for k, a in pretrained[name].items()})
    return backbones


def _on_backbones(
    recipe: GradientRecipe, classes: int, pretrained: Mapping[str, Arrays] | None
) -> nn.Module:
    from ad_ray.models.backbones import Branch, Branches

    size = recipe.preprocessing.height, recipe.preprocessing.width
    as_pretrained = recipe.network == "transfer"
    branches = [Branch(backbone, as_pretrained) for backbone in _backbones(recipe, pretrained)]
    features = Branches(branches, recipe.frozen)
    head = HEADS[recipe.network](features.fit_to_size(*size), classes, recipe.dropout)
    return nn.Sequential(OrderedDict(features=features, head=head))


def fixed_features_key(recipe: Recipe) -> Hashable:
    """None, unless the network's `features` never change, so that only its `head` need train.

    Recipes with the same key give an image the same features.
    """
    if not isinstance(recipe, GradientRecipe):
        return recipe.network, recipe.backbones
    if recipe.backbones and recipe.frozen and not (recipe.augment or recipe.select_features):
        return recipe.network, recipe.backbones
    return None


def to_input(stored: Tensor) -> Tensor:
    """uint8 (batch, height, width) to a network's input, channels last. Features stay as is."""
    if stored.is_floating_point():
        return stored
    return (stored / 255).unsqueeze(-1).permute(0, 3, 1, 2)


@torch.no_grad()
def apply_in_batches(
    function: Callable[[Tensor], Tensor],
    images: Tensor,
    rows: Tensor,
    device: torch.device | None = None,
) -> Tensor:
    """`function` of these rows, on `device`. Batches stay in a CPU's cache, and fill a GPU."""
    device = device or images.device
    if not len(rows):  # Not every network takes an empty batch.
        return function(to_input(images[:1].to(device)))[:0]
    pixels = 2**22 if device.type == "cuda" or images.is_floating_point() else 2**19
    batches = rows.split(max(1, pixels // images[0].numel()))
    return torch.cat([function(to_input(images[batch].to(device))) for batch in batches])

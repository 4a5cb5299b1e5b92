"""Networks by the name that recipes use."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ad_ray.data.preprocess import check_steps
from ad_ray.errors import UserError
from ad_ray.models.papers import cnn32, light_cnn
from ad_ray.models.small_cnn import small_cnn
from ad_ray.models.tissue import TissueLinear
from ad_ray.recipes.schema import GradientRecipe, LogisticRecipe, Recipe

# Each is called with classes, height, width and dropout.
NETWORKS: dict[str, Callable[[int, int, int, float], nn.Module]] = {
    "cnn32": cnn32,
    "light-cnn": light_cnn,
    "small-cnn": small_cnn,
    "tissue-linear": TissueLinear,
}


def build_network(recipe: Recipe, classes: int) -> nn.Module:
    if recipe.network not in NETWORKS:
        raise UserError(
            f"Recipe {recipe.name}: there is no network '{recipe.network}'. "
            f"The networks are {', '.join(NETWORKS)}."
        )
    size = recipe.preprocessing
    dropout = recipe.dropout if isinstance(recipe, GradientRecipe) else 0
    network = NETWORKS[recipe.network](classes, size.height, size.width, dropout)
    return network.to(memory_format=torch.channels_last)


def to_input(images: Tensor) -> Tensor:
    """uint8 (batch, height, width) to a network's input, with channels-last strides."""
    return (images / 255).unsqueeze(-1).permute(0, 3, 1, 2)


@torch.no_grad()
def apply_in_batches(function: Callable[[Tensor], Tensor], images: Tensor, rows: Tensor) -> Tensor:
    """`function` of these rows. Batches stay in a CPU's cache, and fill a GPU."""
    pixels = 2**22 if images.is_cuda else 2**19
    batches = rows.split(max(1, pixels // images[0].numel()))
    return torch.cat([function(to_input(images[batch])) for batch in batches])


def check_recipe(recipe: Recipe) -> None:
    """Refuses, before any work, a recipe whose parts do not fit together."""
    size = recipe.preprocessing
    check_steps(size)
    with warnings.catch_warnings(action="ignore"):  # About the empty layers of a size refused next.
        network = build_network(recipe, classes=2).eval()
    if isinstance(recipe, LogisticRecipe) and not isinstance(network, TissueLinear):
        raise UserError(f"Recipe {recipe.name}: method 'logistic' needs network 'tissue-linear'.")
    try:
        network(torch.zeros(1, 1, size.height, size.width))
    except RuntimeError as error:
        raise UserError(
            f"Recipe {recipe.name}: {size.height}×{size.width} is too small for {recipe.network}."
        ) from error

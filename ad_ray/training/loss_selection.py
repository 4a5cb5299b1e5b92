"""Decide which loss a recipe trains with, from its `loss` and `imbalance` keys."""

from collections.abc import Sequence

from torch import Tensor

from ad_ray.errors import UserError
from ad_ray.recipes.schema import GradientRecipe
from ad_ray.training.imbalance import strategy_of
from ad_ray.training.losses import LOSSES, Loss
from ad_ray.training.losses.cross_entropy import CrossEntropy
from ad_ray.training.losses.squared_error import SquaredError


def build_loss(
    recipe: GradientRecipe, training_labels: Tensor, classes: int, names: Sequence[str] = ()
) -> Loss:
    """Set up the loss that the recipe names, or else its strategy's, or else cross-entropy.

    Args:
        classes: The number of outputs. One output is a regression, which has squared error.
        names: The classes' names, for a loss that uses their order.

    Raises:
        UserError: If the loss is unknown, or the imbalance strategy has a different loss.
    """
    if classes == 1:
        return SquaredError(training_labels.new_ones(1), sigmoid=False)
    return _select(recipe).from_labels(training_labels, classes, recipe.outputs == "sigmoid", names)


def _select(recipe: GradientRecipe) -> type[Loss]:
    of_strategy = strategy_of(recipe).loss
    if not recipe.loss:
        return of_strategy or CrossEntropy
    if recipe.loss not in LOSSES:
        raise UserError(
            f"Recipe {recipe.name}: there is no loss '{recipe.loss}'. "
            f"The losses are {', '.join(sorted(LOSSES))}."
        )
    if of_strategy not in (None, LOSSES[recipe.loss]):
        raise UserError(
            f"Recipe {recipe.name}: the imbalance strategy '{recipe.imbalance}' has a loss of its "
            f"own, so it cannot train with the loss '{recipe.loss}'. Leave loss out, or choose a "
            "strategy with no loss of its own, such as none or balanced-sampler."
        )
    return LOSSES[recipe.loss]

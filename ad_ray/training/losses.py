"""Losses, a value for each row, so that workers' sums add up to the batch's."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ad_ray.recipes.schema import GradientRecipe

Loss = Callable[[Tensor, Tensor], Tensor]

_EPSILON = 1e-7


def build_loss(recipe: GradientRecipe, training_labels: Tensor, classes: int) -> Loss:
    if recipe.loss == "opposite-frequency":
        counts = torch.bincount(training_labels, minlength=classes)
        return partial(_opposite_frequency, counts / len(training_labels))
    return partial(functional.cross_entropy, reduction="none")


def _opposite_frequency(frequency: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """Equation 9 of the light-cnn paper: each class against the rest, both sides weighing alike."""
    is_class = labels[:, None] == torch.arange(len(frequency), device=labels.device)
    positive = (1 - frequency) * logits.log_softmax(dim=1)
    negative = frequency * (1 - logits.softmax(dim=1) + _EPSILON).log()
    return -torch.where(is_class, positive, negative).sum(dim=1)

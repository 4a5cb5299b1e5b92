"""Optimisers with Keras's constants, and learning-rate schedules."""

import math

import torch
from torch import nn, optim

from ad_ray.models.layers import trainable
from ad_ray.recipes.schema import GradientRecipe

_KERAS_EPSILON = 1e-7
_KERAS_RHO = 0.9
_WARM_UP_SHARE = 0.1


def build_optimizer(recipe: GradientRecipe, network: nn.Module) -> optim.Optimizer:
    """Build the recipe's optimiser for the network's trainable parameters."""
    parameters = list(trainable(network).values())
    on_gpu = parameters[0].is_cuda
    # A CUDA graph would freeze a float rate at its value during capture.
    rate = torch.tensor(recipe.learning_rate, device=parameters[0].device)
    common: dict = {
        "lr": rate if on_gpu else recipe.learning_rate,
        "eps": _KERAS_EPSILON,
        "weight_decay": recipe.weight_decay,
        "capturable": on_gpu,
    }
    if recipe.optimizer == "adam":
        return optim.AdamW(parameters, fused=True, **common)
    if recipe.optimizer == "adamax":
        return optim.Adamax(parameters, foreach=True, **common)
    return optim.RMSprop(parameters, alpha=_KERAS_RHO, foreach=True, **common)


def set_rate(optimizer: optim.Optimizer, rate: float) -> None:
    """Set the learning rate, in place where it is a tensor, so that a CUDA graph sees it."""
    for group in optimizer.param_groups:
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate


def rate_at(recipe: GradientRecipe, step: int, total_steps: int, plateaus: int) -> float:
    """Return a step's learning rate. It needs only counters, so resuming needs no scheduler."""
    rate = recipe.learning_rate / (1 + recipe.step_decay * step)
    if recipe.schedule == "halve-on-plateau":
        return rate * 0.5**plateaus
    if recipe.schedule == "cosine":
        warm_up = min(1, (step + 1) / (_WARM_UP_SHARE * total_steps))
        return rate * warm_up * (1 + math.cos(math.pi * step / total_steps)) / 2
    return rate

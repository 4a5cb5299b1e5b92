"""Estimate how long training will take, from a few timed batches of each network."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch

from ad_ray.models.inputs import apply_in_batches
from ad_ray.models.registry import build_network, fixed_features_key
from ad_ray.recipes.schema import Recipe
from ad_ray.training.methods import method_of
from ad_ray.training.timing import seconds_per_call


class Workload(NamedTuple):
    """The training that is left to do for one recipe."""

    recipe: Recipe
    classes: int
    images: int
    training_rows: int  # In an epoch, summed over the folds.


def estimate_seconds(workloads: Sequence[Workload], device: torch.device) -> list[float]:
    """Return the seconds that each workload takes on one worker, if it never stops early."""
    measure = cache(_measure)
    seconds = []
    for recipe, classes, images, rows in workloads:
        per_image, per_row = measure(recipe, classes, images, device)
        seconds.append(images * per_image + rows * per_row)
    return seconds


def _measure(
    recipe: Recipe, classes: int, images: int, device: torch.device
) -> tuple[float, float]:
    """Return the seconds to compute an image's fixed features, and to fit on a training row."""
    method = method_of(recipe)
    shape = method.batch_size, recipe.preprocessing.height, recipe.preprocessing.width
    batch, per_image = torch.randint(256, shape, dtype=torch.uint8, device=device), 0.0
    network = build_network(recipe, classes).to(device)
    if fixed_features_key(recipe):
        features, network = network.get_submodule("features"), network.get_submodule("head")
        rows = torch.arange(len(batch), device=device)
        per_batch = seconds_per_call(lambda: apply_in_batches(features, batch, rows), device)
        batch, per_image = apply_in_batches(features, batch, rows), per_batch / len(rows)
    return per_image, method.seconds_per_row(network, batch, classes, images)

"""How long some training will take, from a few timed steps of each network."""

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch

from ad_ray.models.registry import apply_in_batches, build_network, fixed_features_key
from ad_ray.recipes.schema import GradientRecipe
from ad_ray.training.imbalance import STRATEGIES
from ad_ray.training.optimizers import build_optimizer
from ad_ray.training.process_group import ProcessGroup
from ad_ray.training.step import GraphedStep, Step, bf16_repays

_SECONDS_TIMED = 0.3
_GPU_WARM_UP_STEPS = 5  # Until the graph has been captured.


class Workload(NamedTuple):
    recipe: GradientRecipe
    classes: int
    images: int
    training_rows: int  # In an epoch, summed over the folds.


def estimate_seconds(workloads: Sequence[Workload], device: torch.device) -> list[float]:
    """For every epoch of each recipe, so early stopping can only shorten it."""
    pace = cache(_pace)
    seconds = []
    for recipe, classes, images, rows in workloads:
        to_encode, to_train = pace(recipe, classes, images, device)
        seconds.append(images * to_encode + recipe.epochs * rows * to_train)
    return seconds


def _pace(
    recipe: GradientRecipe, classes: int, images: int, device: torch.device
) -> tuple[float, float]:
    """Seconds an image: in a frozen backbone's one pass, and in a training step."""
    shape = recipe.batch_size, recipe.preprocessing.height, recipe.preprocessing.width
    inputs, to_encode = torch.randint(256, shape, dtype=torch.uint8, device=device), 0.0
    rows = torch.arange(recipe.batch_size, device=device)
    network = build_network(recipe, classes).to(device)
    if fixed_features_key(recipe):
        features, network = network.get_submodule("features"), network.get_submodule("head")
        to_encode = _time(lambda: apply_in_batches(features, inputs, rows), device)
        inputs = apply_in_batches(features, inputs, rows)
    labels = rows % classes
    loss = STRATEGIES[recipe.imbalance].loss_for(labels, classes, recipe.outputs == "sigmoid")
    step = Step(
        recipe, network, build_optimizer(recipe, network), loss, inputs, labels, ProcessGroup()
    )
    step.bf16 = bf16_repays(inputs[:1].expand(images, *inputs.shape[1:]), recipe.epochs, device)
    run_step = GraphedStep(step) if device.type == "cuda" else step
    return to_encode / len(rows), _time(lambda: run_step(rows), device) / len(rows)


def _time(work: Callable[[], object], device: torch.device) -> float:
    def finish() -> None:
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()

    for _ in range(_GPU_WARM_UP_STEPS if device.type == "cuda" else 1):
        finish()
    began, times = time.monotonic(), 0
    while time.monotonic() - began < _SECONDS_TIMED:
        finish()
        times += 1
    return (time.monotonic() - began) / times

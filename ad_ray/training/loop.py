"""The training loop: one fold of one recipe, on any device and any number of workers."""

import math
import time

import numpy as np
import torch
from torch import Tensor, nn

from ad_ray.errors import UserError
from ad_ray.models.inputs import apply_in_batches, to_input
from ad_ray.models.layers import device_of, learning_batch_norms
from ad_ray.recipes.schema import GradientRecipe
from ad_ray.training.block_loader import BlockLoader
from ad_ray.training.checkpoints import History, copy_weights
from ad_ray.training.dataset import Dataset
from ad_ray.training.fit_context import FitContext
from ad_ray.training.imbalance import strategy_of
from ad_ray.training.loss_selection import build_loss
from ad_ray.training.optimizers import build_optimizer, rate_at, set_rate
from ad_ray.training.process_group import ProcessGroup
from ad_ray.training.step import GraphedStep, Step, should_use_bf16

# On a GPU an epoch can take less time than writing its checkpoint, so some go without.
TIME_PER_CHECKPOINT_TIME = 20
_BATCH_NORM_ROWS = 512


def predict_logits(
    network: nn.Module, inputs: Tensor, rows: np.ndarray, process_group: ProcessGroup
) -> Tensor:
    """Return the (rows, classes) logits of `inputs[rows]`. The workers divide the rows up."""
    mine = process_group.own_rows(torch.as_tensor(rows))
    logits = apply_in_batches(network.eval(), inputs, mine, device_of(network))
    return process_group.gather(logits.float(), len(rows))


def seed_torch(*keys: int) -> None:
    """Seed PyTorch from several numbers, such as a run's seed, a fold and an epoch."""
    torch.manual_seed(int(np.random.SeedSequence(keys).generate_state(1)[0]))


def train_network(
    recipe: GradientRecipe, network: nn.Module, dataset: Dataset, context: FitContext
) -> History:
    """Train `network` in place, continuing from the fold's checkpoint if there is one.

    With early stopping the network ends with its best epoch's weights, and otherwise its last.
    """
    device, strategy = device_of(network), strategy_of(recipe)
    files, process_group = context.files, context.process_group
    training, validation = dataset.split.training, dataset.split.validation
    inputs, targets, has_copies = dataset.inputs, dataset.targets, dataset.altered is not None
    if dataset.altered:  # The copy of row r becomes row r + len(targets).
        inputs = torch.cat([inputs, dataset.altered.features])
    labels = torch.as_tensor(targets, device=device)

    if recipe.batch_size < 2 * process_group.size and learning_batch_norms(network):
        raise UserError(
            f"{recipe.name} has batch norm, which needs two images a worker: "
            f"set batch_size to {2 * process_group.size} or more."
        )
    optimizer = build_optimizer(recipe, network)
    best, history = files.restore_state(network, optimizer)
    loss = build_loss(recipe, labels[training], dataset.classes, dataset.split.classes)
    loader = BlockLoader(inputs, labels.repeat(1 + has_copies), recipe.batch_size)
    step = Step(recipe, network, optimizer, loss, loader.inputs, loader.labels, process_group)
    step.bf16 = should_use_bf16(inputs, recipe.epochs, device)
    run_step = GraphedStep(step) if device.type == "cuda" else step
    total_steps = recipe.epochs * math.ceil(len(training) / recipe.batch_size)
    save_after, epoch_began = -math.inf, time.monotonic()

    while not _finished(recipe, history):
        # Seeded by the epoch, so that a resumed fold repeats an undisturbed one.
        keys = context.seed, files.fold, len(history.epochs) + 1
        rng = np.random.default_rng(keys)
        order = strategy.draw_epoch(training, targets[training], rng)
        if has_copies:
            order = order + len(targets) * rng.integers(2, size=len(order))
        seed_torch(*keys, process_group.rank)
        network.train()
        step.loss_sum.zero_()
        for batch in loader.batches(order):
            set_rate(optimizer, rate_at(recipe, history.steps, total_steps, history.plateaus))
            run_step(batch)
            history.steps += 1
            context.on_progress(history.steps / total_steps)

        if recipe.refresh_batch_norm:
            # Running statistics trail the weights, enough to make validation scores noise.
            sample = inputs[order[:_BATCH_NORM_ROWS]].to(device)
            _refresh_batch_norm(network, sample, recipe.batch_size)
        process_group.average_buffers(network)
        with step.precision():
            logits = predict_logits(network, inputs, validation, process_group)
        truth = labels[validation]
        epoch = {
            "training_loss": process_group.all_reduce(step.loss_sum).item() / len(training),
            "validation_loss": loss(logits, truth).mean().item(),
            "validation_accuracy": (logits.argmax(dim=1) == truth).float().mean().item(),
        }
        if not all(map(math.isfinite, epoch.values())):
            raise UserError(f"{recipe.name} diverged in epoch {keys[2]}; lower its learning_rate.")
        if _record(recipe, history, epoch) and recipe.patience:
            best = copy_weights(network)
        if process_group.leads and (began := time.monotonic()) >= save_after:
            files.save_state(network, optimizer, best, history)
            save_after = began + (time.monotonic() - began) * TIME_PER_CHECKPOINT_TIME
        history.seconds.append(time.monotonic() - epoch_began)
        epoch_began += history.seconds[-1]

    history.kept_epoch = history.best_epoch if recipe.patience else len(history.epochs)
    if recipe.patience:
        network.load_state_dict(best)
    return history


@torch.no_grad()
def _refresh_batch_norm(network: nn.Module, sample: Tensor, batch_size: int) -> None:
    """Recompute batch norm's running statistics from `sample`.

    torch's own `update_bn` would also wipe the statistics of a frozen backbone.
    """
    momenta = {layer: layer.momentum for layer in learning_batch_norms(network)}
    for number, batch in enumerate(sample.tensor_split(max(1, len(sample) // max(2, batch_size)))):
        for layer in momenta:
            layer.momentum = 1 / (number + 1)
        network(to_input(batch))
    for layer, momentum in momenta.items():
        layer.momentum = momentum


def _record(recipe: GradientRecipe, history: History, epoch: dict[str, float]) -> bool:
    """Add the epoch to the history, and return whether it is the best so far."""

    def merit(entry: dict[str, float]) -> float:
        by_loss = recipe.monitor == "loss"
        return -entry["validation_loss"] if by_loss else entry["validation_accuracy"]

    improved = not history.epochs or merit(epoch) > merit(history.epochs[history.best_epoch - 1])
    history.epochs.append(epoch)
    if improved:
        history.best_epoch = len(history.epochs)
    elif (len(history.epochs) - history.best_epoch) % recipe.plateau_epochs == 0:
        history.plateaus += 1
    return improved


def _finished(recipe: GradientRecipe, history: History) -> bool:
    stale = len(history.epochs) - history.best_epoch
    return len(history.epochs) >= recipe.epochs or 0 < recipe.patience <= stale

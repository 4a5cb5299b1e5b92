"""The training loop: one fold of one recipe, on any device and any number of workers."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from ad_ray.data.folds import Cohort
from ad_ray.errors import UserError
from ad_ray.models.registry import apply_in_batches, build_network, to_input
from ad_ray.recipes.schema import GradientRecipe
from ad_ray.training.checkpoints import FoldFiles, History, copy_weights
from ad_ray.training.losses import build_loss
from ad_ray.training.optimizers import build_optimizer, rate_at, set_rate
from ad_ray.training.step import GraphedStep, Step
from ad_ray.training.team import Team

# On a GPU an epoch can take less time than writing its checkpoint.
SECONDS_BETWEEN_CHECKPOINTS = 2.0
_BATCH_NORM_ROWS = 512


def logits_for(network: nn.Module, images: Tensor, rows: np.ndarray, team: Team) -> Tensor:
    """Every row once, in order and in fp32, whichever worker computed it."""
    mine = team.share(torch.as_tensor(rows, device=images.device))
    return team.gather(apply_in_batches(network.eval(), images, mine), len(rows))


def _seed(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1)[0])


def train_network(
    recipe: GradientRecipe,
    images: Tensor,
    cohort: Cohort,
    files: FoldFiles,
    team: Team,
    on_progress: Callable[[float], None],
) -> tuple[nn.Module, History]:
    """Continues from the fold's checkpoint, if any. `on_progress` gets the share that is done."""
    device, classes = images.device, len(cohort.classes)
    training, validation = cohort.inner_split(files.fold, recipe.validation_share)
    labels = torch.as_tensor(cohort.label, device=device)

    torch.manual_seed(_seed(cohort.seed, files.fold))  # The same start on every worker.
    network = build_network(recipe, classes).to(device)
    optimizer = build_optimizer(recipe, network)
    best, history = files.restore_state(network, optimizer)
    loss = build_loss(recipe, labels[training], classes)
    step = Step(recipe, network, optimizer, loss, images, labels, team)
    run_step = GraphedStep(step) if images.is_cuda else step
    total_steps = recipe.epochs * math.ceil(len(training) / recipe.batch_size)
    saved_at = -math.inf

    while not _finished(recipe, history):
        # Seeded by the epoch, so that a resumed fold repeats an undisturbed one.
        keys = cohort.seed, files.fold, len(history.epochs) + 1
        order = np.random.default_rng(keys).permutation(training)
        torch.manual_seed(_seed(*keys, team.rank))
        network.train()
        step.loss_sum.zero_()
        for batch in torch.as_tensor(order, device=device).split(recipe.batch_size):
            set_rate(optimizer, rate_at(recipe, history.steps, total_steps, history.plateaus))
            run_step(batch)
            history.steps += 1
            on_progress(history.steps / total_steps)

        if recipe.refresh_batch_norm:
            # Running statistics trail the weights, enough to make validation scores noise.
            sample = images[order[:_BATCH_NORM_ROWS]].split(recipe.batch_size)
            update_bn(map(to_input, sample), network)
        team.average_buffers(network)
        logits, truth = logits_for(network, images, validation, team), labels[validation]
        epoch = {
            "training_loss": team.add_up(step.loss_sum).item() / len(training),
            "validation_loss": loss(logits, truth).mean().item(),
            "validation_accuracy": (logits.argmax(dim=1) == truth).float().mean().item(),
        }
        if not all(map(math.isfinite, epoch.values())):
            raise UserError(f"{recipe.name} diverged in epoch {keys[2]}; lower its learning_rate.")
        if _record(recipe, history, epoch) and recipe.patience:
            best = copy_weights(network)
        if team.leads and time.monotonic() - saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
            files.save_state(network, optimizer, best, history)
            saved_at = time.monotonic()

    history.kept_epoch = history.best_epoch if recipe.patience else len(history.epochs)
    if recipe.patience:
        network.load_state_dict(best)
    return network, history


def _record(recipe: GradientRecipe, history: History, epoch: dict[str, float]) -> bool:
    """Adds the epoch, and says whether it is the best so far."""

    def merit(entry: dict[str, float]) -> float:
        by_loss = recipe.monitor == "loss"
        return -entry["validation_loss"] if by_loss else entry["validation_accuracy"]

    improved = not history.epochs or merit(epoch) > merit(history.epochs[history.best_epoch - 1])
    history.epochs.append(epoch)
    if improved:
        history.best_epoch = len(history.epochs)
    else:
        history.plateaus += 1
    return improved


def _finished(recipe: GradientRecipe, history: History) -> bool:
    stale = len(history.epochs) - history.best_epoch
    return len(history.epochs) >= recipe.epochs or 0 < recipe.patience <= stale

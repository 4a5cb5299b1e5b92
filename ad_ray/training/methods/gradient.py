"""The gradient method: train a network on slices, batch by batch."""

import torch
from torch import Tensor, nn

from ad_ray.errors import UserError
from ad_ray.models.inputs import apply_in_batches
from ad_ray.models.layers import PatchMask
from ad_ray.recipes.schema import GradientRecipe
from ad_ray.training.checkpoints import History
from ad_ray.training.dataset import Dataset
from ad_ray.training.feature_selection import select_features
from ad_ray.training.fit_context import FitContext
from ad_ray.training.loop import train_network
from ad_ray.training.loss_selection import build_loss
from ad_ray.training.methods import Method, register_method
from ad_ray.training.optimizers import build_optimizer
from ad_ray.training.process_group import ProcessGroup
from ad_ray.training.step import GraphedStep, Step, should_use_bf16
from ad_ray.training.timing import seconds_per_call


@register_method("gradient")
class GradientMethod(Method[GradientRecipe]):
    """Selects input patches, if the recipe asks for that, and then runs the training loop."""

    def check(self) -> None:
        labels = torch.arange(2)
        loss = build_loss(self.recipe, labels, classes=2)
        # A loss that took the mean itself would train, but with gradients of the wrong size.
        if loss(torch.zeros(2, 2), labels).shape != labels.shape:
            raise UserError(
                f"Recipe {self.recipe.name}: the loss {type(loss).__name__} must return one "
                "value for each row, not their mean or sum."
            )

    def fit(self, network: nn.Module, dataset: Dataset, context: FitContext) -> History:
        for layer in network.children():
            if isinstance(layer, PatchMask):
                _select_patches(layer, dataset, context.process_group)
        history = train_network(self.recipe, network, dataset, context)
        context.process_group.require_same_weights(network)
        return history

    @property
    def batch_size(self) -> int:
        return self.recipe.batch_size

    def seconds_per_row(self, network: nn.Module, batch: Tensor, classes: int, rows: int) -> float:
        """Time a few steps, and count every epoch, as if training never stopped early."""
        recipe, device = self.recipe, batch.device
        positions = torch.arange(len(batch), device=device)
        labels = positions % classes
        optimizer, loss = build_optimizer(recipe, network), build_loss(recipe, labels, classes)
        step = Step(recipe, network, optimizer, loss, batch, labels, ProcessGroup())
        step.bf16 = should_use_bf16(batch[:1].expand(rows, *batch.shape[1:]), recipe.epochs, device)
        run_step = GraphedStep(step) if device.type == "cuda" else step
        return recipe.epochs * seconds_per_call(lambda: run_step(positions), device) / len(batch)


def _select_patches(mask: PatchMask, dataset: Dataset, process_group: ProcessGroup) -> None:
    """Set the mask from the training rows. Every worker gets the first worker's choice."""
    rows = dataset.split.training
    means = apply_in_batches(mask.patch_means, dataset.inputs, torch.as_tensor(rows)).cpu().numpy()
    kept = torch.as_tensor(select_features(means, dataset.targets[rows]) * process_group.leads)
    mask.kept.copy_(process_group.all_reduce(kept.to(mask.kept)).view_as(mask.kept))

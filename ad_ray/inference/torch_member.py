"""A member's fold models, run by PyTorch."""

from collections import OrderedDict
from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn

from ad_ray.errors import UserError
from ad_ray.models.inputs import apply_in_batches
from ad_ray.models.registry import build_network, fixed_features_key
from ad_ray.recipes.schema import Recipe


def restore_network(recipe: Recipe, classes: int, weights: dict[str, Tensor]) -> nn.Module:
    """Build a recipe's network with these weights, in evaluation mode."""
    with torch.random.fork_rng([]):  # The start that is overwritten would use the caller's draws.
        network = build_network(recipe, classes)
    network.load_state_dict(weights)
    return network.eval()


def _with_head(network: nn.Module, weights: dict[str, Tensor]) -> nn.Module:
    """Another fold's head, on the very same features."""
    head = deepcopy(network.get_submodule("head"))
    own = {k.removeprefix("head."): t for k, t in weights.items() if k.startswith("head.")}
    head.load_state_dict(own)
    return nn.Sequential(OrderedDict(features=network.get_submodule("features"), head=head))


class TorchMember:
    """Runs all of a member's folds in PyTorch. `weights` has each fold's file."""

    def __init__(
        self,
        recipe: Recipe,
        classes: int,
        weights: Sequence[bytes],
        device: str = "cpu",
        threads: int = 0,
    ) -> None:
        self.device, self.shares_features = device, fixed_features_key(recipe) is not None
        try:
            self.networks = [restore_network(recipe, classes, load(weights[0]))]
            self.networks += [
                _with_head(self.networks[0], load(fold))
                if self.shares_features
                else restore_network(recipe, classes, load(fold))
                for fold in weights[1:]
            ]
        except (RuntimeError, SafetensorError) as error:
            raise UserError(f"The weights of {recipe.name} do not fit its recipe.") from error
        for network in self.networks:
            network.to(device)
        if threads:
            torch.set_num_threads(threads)
        if device != "cpu":  # TF32, a GPU's default for convolutions, keeps only three digits.
            torch.backends.cudnn.allow_tf32 = False

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """uint8 (slices, height, width) to logits: (slices, folds, classes)."""
        stored, rows = torch.from_numpy(images).to(self.device), torch.arange(len(images))
        return apply_in_batches(self._every_fold, stored, rows).cpu().numpy()

    def _every_fold(self, batch: Tensor) -> Tensor:
        if not self.shares_features:
            return torch.stack([network(batch) for network in self.networks], dim=1)
        features = self.networks[0].get_submodule("features")(batch)
        return torch.stack([one.get_submodule("head")(features) for one in self.networks], dim=1)

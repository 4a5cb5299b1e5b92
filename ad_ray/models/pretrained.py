"""Fetch backbones' weights, from the hub or a folder that the user names, and load them."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ad_ray.errors import UserError
from ad_ray.models.backbones import create_backbone
from ad_ray.recipes.schema import Recipe

Arrays = dict[str, np.ndarray]  # One backbone's weights, by name.


class Pretrained:
    """Fetches each backbone's weights once, on the driver, which hands them to the workers.

    Args:
        folder: Holds NAME.safetensors for each backbone. With None, the hub is used.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._fetched: dict[tuple[str, int, int], Arrays] = {}

    def of(self, recipe: Recipe) -> dict[str, Arrays]:
        """Return the weights of the recipe's backbones by their names, for `build_network`."""
        names = recipe.backbones
        size = recipe.preprocessing.height, recipe.preprocessing.width
        for name in names:
            if (name, *size) not in self._fetched:
                self._fetched[name, *size] = self._fetch(name, *size)
        return {name: self._fetched[name, *size] for name in names}

    def digest(self, recipe: Recipe) -> str:
        """Return the SHA-256 of those weights, by which a run folder notices a change."""
        digest = hashlib.sha256()
        for arrays in self.of(recipe).values():
            for array in arrays.values():
                digest.update(array.tobytes())
        return digest.hexdigest()

    def _fetch(self, name: str, height: int, width: int) -> Arrays:
        file = self.folder / f"{name}.safetensors" if self.folder else None
        if file and not file.is_file():
            raise UserError(f"{file} is missing. It is the model.safetensors of timm's {name}.")

        def load() -> Arrays:
            backbone = create_backbone(name, height, width, file or True)
            return {key: tensor.numpy() for key, tensor in backbone.state_dict().items()}

        try:
            arrays = load()
            # timm leaves whatever a file lacks at its random start, which a second load shows.
            if file and not all(map(np.array_equal, arrays.values(), load().values())):
                raise ValueError("it lacks some of that network's weights")
        except Exception as error:  # The hub, its HTTP client and safetensors each have their own.
            cause = f"{type(error).__name__}: {error}".splitlines()[0][:120]
            raise UserError(
                f"Cannot load pretrained {name} from {file or 'the hub'} ({cause}). Put its "
                f"weights in a folder as {name}.safetensors, and give that folder to --weights."
            ) from error
        return arrays


def load_backbones(recipe: Recipe, pretrained: Mapping[str, Arrays] | None) -> list[Any]:
    """Create the recipe's backbones, with the weights in `pretrained` or else random ones."""
    size = recipe.preprocessing.height, recipe.preprocessing.width
    backbones = [create_backbone(name, *size) for name in recipe.backbones]
    if pretrained is not None:
        for name, backbone in zip(recipe.backbones, backbones, strict=True):
            backbone.load_state_dict({k: torch.tensor(a) for k, a in pretrained[name].items()})
    return backbones

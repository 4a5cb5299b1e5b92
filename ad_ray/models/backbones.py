"""Pretrained timm backbones, and the layers that run them on grey slices."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ad_ray.data.containers.hub import configure_hub
from ad_ray.errors import UserError
from ad_ray.models.layers import FeatureMap, Flatten

# On a side. In a coarser map every cell sees the whole slice, and misses a planted lesion.
_ENOUGH_CELLS = 5


def create_backbone(name: str, height: int, width: int, weights: Path | bool = False) -> Any:
    """Create timm's network `name`, without its classifier, for inputs of this size.

    Args:
        weights: A safetensors file, True for the Hugging Face hub's weights, or False for
            random ones.
    """
    import timm  # It imports slowly, and most networks have no backbone.

    configure_hub()
    if not timm.is_model(name):
        raise UserError(f"timm has no network '{name}'.")
    options: dict[str, Any] = {"pretrained": bool(weights), "num_classes": 0}
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise UserError(f"timm has no weights named '{name}'.") from error
    if config and config.fixed_input_size:
        options["img_size"] = (height, width)
    if isinstance(weights, Path):
        options["pretrained_cfg_overlay"] = {"file": str(weights), "custom_load": False}
    model = timm.create_model(name, **options)
    if hasattr(model, "pre_logits"):
        model.pre_logits = nn.Identity()  # VGG's dense layers: unused, and most of its weights.
    return model


class Branch(nn.Module):
    """Runs one backbone, from (batch, 1, height, width) images to (batch, features).

    Args:
        as_pretrained: Normalise the images and average the last map, as in the backbone's
            pretraining. The papers do neither, and flatten the whole map.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Any, as_pretrained: bool) -> None:
        super().__init__()
        self.backbone, self.as_pretrained = backbone, as_pretrained
        self.feature_map, self.flatten = FeatureMap(), Flatten()
        self.marks_last_map = True
        for name in ("mean", "std"):
            values = torch.tensor(backbone.pretrained_cfg[name]).view(1, -1, 1, 1)
            self.register_buffer(name, values)

    def to_colour(self, images: Tensor) -> Tensor:
        """Repeat the grey channel for each of the backbone's, and normalise if need be."""
        colour = images.expand(-1, self.mean.shape[1], -1, -1)
        if self.as_pretrained:
            colour = (colour - self.mean) / self.std
        return colour.contiguous(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.backbone.forward_features(self.to_colour(images))
        if maps.ndim == 3:  # A transformer's tokens, which are no map.
            maps = maps.transpose(1, 2)
        elif getattr(self.backbone, "output_fmt", "NCHW") == "NHWC":
            maps = maps.permute(0, 3, 1, 2)
        elif self.marks_last_map:
            maps = self.feature_map(maps)
        return maps.flatten(2).mean(dim=2) if self.as_pretrained else self.flatten(maps)

    def mark_an_earlier_map_if_needed(self, probe: Tensor) -> None:
        """Choose the map for HiResCAM: the last one with enough cells, or else the finest.

        Args:
            probe: Any input of the size that the network will get.
        """
        names = [stage["module"] for stage in getattr(self.backbone, "feature_info", [])]
        stages = [layer for name, layer in self.backbone.named_modules() if name in names]
        cells: dict[nn.Module, int] = {}

        def note(layer: nn.Module, _: object, output: Any) -> None:
            if isinstance(output, Tensor) and output.ndim == 4:
                cells[layer] = min(_ENOUGH_CELLS, *output.shape[2:])

        with ExitStack() as hooks:
            for layer in (*stages, self.feature_map):
                hooks.enter_context(layer.register_forward_hook(note))
            self(probe)
        if self.feature_map in cells:
            chosen = max(reversed(cells), key=cells.__getitem__)
            self.marks_last_map = chosen is self.feature_map
            if not self.marks_last_map:
                chosen.register_forward_hook(self._mark)

    def _mark(self, layer: nn.Module, _: object, output: Tensor) -> Tensor:
        return self.feature_map(output)


class Branches(nn.ModuleList):
    """Joins its branches' features. Freezing it also freezes batch norm, as in Keras."""

    def __init__(self, branches: Sequence[nn.Module], frozen: bool) -> None:
        super().__init__(branches)
        self.frozen = frozen
        self.requires_grad_(not frozen)
        self.train()

    def train(self, mode: bool = True) -> "Branches":
        return super().train(mode and not self.frozen)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([branch(images) for branch in self], dim=1)

    @torch.no_grad()
    def fit_to_size(self, height: int, width: int) -> int:
        """Choose each branch's map for inputs of this size, and return the number of features."""
        probe = torch.zeros(1, 1, height, width)
        count = self.eval()(probe).shape[1]
        for branch in self.children():
            assert isinstance(branch, Branch)
            branch.mark_an_earlier_map_if_needed(probe)
        self.train()
        return count

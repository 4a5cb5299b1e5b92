"""Tissue maps beside a pretrained network's textures, under one linear head."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ad_ray.errors import UserError
from ad_ray.models.backbones import Branch, Branches
from ad_ray.models.layers import FeatureMap
from ad_ray.models.tissue import RelativeBrightness, TissueMaps

_STAGES = 4
_BRAIN_BRIGHTNESS = 0.6  # Keeps white matter within the 0–1 that the backbone knows.


class _Texture(Branch):
    """The mean of each channel in the backbone's last stages, from edges to shapes."""

    def __init__(self, backbone: Any) -> None:
        if not hasattr(backbone, "forward_intermediates"):
            name = backbone.pretrained_cfg["architecture"]
            raise UserError(f"timm does not give the stages of {name}; choose another backbone.")
        super().__init__(backbone, as_pretrained=True)
        self.relative = RelativeBrightness()
        self.stage_maps = nn.ModuleList(FeatureMap() for _ in range(_STAGES))

    def forward(self, images: Tensor) -> Tensor:
        colour = self.to_colour(_BRAIN_BRIGHTNESS * self.relative(images))
        stages = self.backbone.forward_intermediates(
            colour, indices=_STAGES, intermediates_only=True
        )
        marked = (mark(stage) for mark, stage in zip(self.stage_maps, stages, strict=True))
        return torch.cat([stage.mean(dim=(2, 3)) for stage in marked], dim=1)


@torch.no_grad()
def tissue_and_texture(
    backbones: Sequence[Any], classes: int, height: int, width: int
) -> nn.Module:
    features = Branches([TissueMaps(), *map(_Texture, backbones)], frozen=True)
    head = nn.Linear(features(torch.zeros(1, 1, height, width)).shape[1], classes)
    return nn.Sequential(OrderedDict(features=features, head=head))

"""A linear head on tissue maps and, optionally, on a pretrained network's textures."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ad_ray.errors import UserError
from ad_ray.models.architectures import NetworkConfig
from ad_ray.models.backbones import Branch, Branches
from ad_ray.models.layers import FeatureMap
from ad_ray.models.registry import register_linear_model, register_network
from ad_ray.models.tissue import RelativeBrightness, TissueMaps, count_tissue_features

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


@register_network("tissue-linear")
def tissue_linear(config: NetworkConfig) -> nn.Module:
    """Build a linear head on tissue maps.

    Being linear, its mean logits over a subject's slices are its logits for their mean maps.
    """
    head = nn.Linear(count_tissue_features(config.height, config.width), config.classes)
    dropout = nn.Dropout(config.dropout)
    return nn.Sequential(OrderedDict(features=TissueMaps(), dropout=dropout, head=head))


@register_linear_model("tissue-linear")
@torch.no_grad()
def tissue_and_texture(config: NetworkConfig, backbones: Sequence[Any]) -> nn.Module:
    """Build a linear head on tissue maps, followed by the textures of any backbones."""
    if not backbones:
        return tissue_linear(config)
    features = Branches([TissueMaps(), *map(_Texture, backbones)], frozen=True)
    count = features(torch.zeros(1, 1, config.height, config.width)).shape[1]
    return nn.Sequential(OrderedDict(features=features, head=nn.Linear(count, config.classes)))

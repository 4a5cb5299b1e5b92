"""Tissue brightness, and the linear model on tissue maps."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from ad_ray.models.layers import FeatureMap

_BACKGROUND = 0.04  # JPEG ringing around the brain stays below this.
_TISSUE_LEVELS = (0.3, 0.8, 1.25)  # Fluid, grey and white matter, relative to the brain's mean.
_TISSUE_WIDTH = 0.18
_POOL = 8


class RelativeBrightness(nn.Module):
    """Divides each slice by the mean of its brain pixels, which removes the scanner's gain."""

    def forward(self, images: Tensor) -> Tensor:
        brain = (images > _BACKGROUND).to(images.dtype)
        total = (images * brain).sum(dim=(1, 2, 3), keepdim=True)
        area = brain.sum(dim=(1, 2, 3), keepdim=True)
        return images * (area / total.clamp(min=_BACKGROUND))


class TissueMaps(RelativeBrightness):
    def __init__(self) -> None:
        super().__init__()
        self.feature_map = FeatureMap(first=(_POOL - 1) / 2, stride=_POOL)

    def forward(self, images: Tensor) -> Tensor:
        relative = super().forward(images)
        maps = (torch.exp(-(((relative - level) / _TISSUE_WIDTH) ** 2)) for level in _TISSUE_LEVELS)
        pooled = torch.cat([functional.avg_pool2d(tissue, _POOL) for tissue in maps], 1)
        return self.feature_map(pooled).flatten(1)


def count_tissue_features(height: int, width: int) -> int:
    return len(_TISSUE_LEVELS) * (height // _POOL) * (width // _POOL)


def tissue_linear(
    classes: int, height: int, width: int, dropout: float, map_dropout: float
) -> nn.Module:
    """Being linear, its mean logits over a subject's slices are its logits for their mean maps."""
    head = nn.Linear(count_tissue_features(height, width), classes)
    return nn.Sequential(OrderedDict(features=TissueMaps(), dropout=nn.Dropout(dropout), head=head))

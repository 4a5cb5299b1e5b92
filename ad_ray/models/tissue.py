"""Layers that measure tissue by its brightness. They have no weights."""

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
    """Maps how much fluid, grey matter and white matter each 8×8 cell of a slice holds.

    It takes (batch, 1, height, width) images, and returns the three maps flattened and joined.
    """

    def __init__(self) -> None:
        super().__init__()
        self.feature_map = FeatureMap(first=(_POOL - 1) / 2, stride=_POOL)

    def forward(self, images: Tensor) -> Tensor:
        relative = super().forward(images)
        maps = (torch.exp(-(((relative - level) / _TISSUE_WIDTH) ** 2)) for level in _TISSUE_LEVELS)
        pooled = torch.cat([functional.avg_pool2d(tissue, _POOL) for tissue in maps], 1)
        return self.feature_map(pooled).flatten(1)


def count_tissue_features(height: int, width: int) -> int:
    """Return the length of what `TissueMaps` gives for a slice of this size."""
    return len(_TISSUE_LEVELS) * (height // _POOL) * (width // _POOL)

"""Layers that the networks share, and functions that find a network's parts."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_PATCHES_A_SIDE = 16


def trainable(network: nn.Module) -> dict[str, nn.Parameter]:
    """Return the parameters that are not frozen, by name."""
    return {name: p for name, p in network.named_parameters() if p.requires_grad}


def device_of(network: nn.Module) -> torch.device:
    """Return the device that holds the network's parameters."""
    return next(network.parameters()).device


def learning_batch_norms(network: nn.Module) -> list[nn.BatchNorm1d | nn.BatchNorm2d]:
    """Return the batch-norm layers that are trained, which leaves out a frozen backbone's."""
    norms = [m for m in network.modules() if isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d)]
    return [norm for norm in norms if trainable(norm)]


class Flatten(nn.Module):
    """Flattens maps with their channels last, as Keras does. For our maps this needs no copy."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.movedim(1, -1).flatten(1)


class MapDropout(nn.Dropout):
    """Dropout for feature maps. On a CPU it takes a third of the time of PyTorch's own."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.is_cuda or not (self.training and self.p):
            return super().forward(maps)
        kept = torch.rand_like(maps, dtype=torch.float32).ge_(self.p).div_(1 - self.p)
        return maps * kept.to(maps.dtype)


class FeatureMap(nn.Identity):
    """Marks the (batch, channels, height, width) map from which evidence maps are drawn.

    They are drawn by HiResCAM, the form of Grad-CAM that keeps each cell's own gradient.

    Args:
        first: The centre of the map's first cell, in pixels of the input.
        stride: The distance between cells, in pixels of the input. At 0 the cells are taken
            to tile the input, which is wrong after unpadded convolutions.
    """

    def __init__(self, first: float = 0, stride: float = 0) -> None:
        super().__init__()
        self.first, self.stride = first, stride


class PatchMask(nn.Module):
    """Blanks the patches of the input that feature selection left out."""

    kept: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.side = math.ceil(max(height, width) / _PATCHES_A_SIDE)
        grid = math.ceil(height / self.side), math.ceil(width / self.side)
        self.register_buffer("kept", torch.ones(1, 1, *grid))

    def patch_means(self, images: Tensor) -> Tensor:
        """Return each patch's mean brightness, as (batch, patches)."""
        return functional.avg_pool2d(images, self.side, ceil_mode=True).flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        mask = functional.interpolate(self.kept, scale_factor=self.side)
        return images * mask[..., : images.shape[2], : images.shape[3]]

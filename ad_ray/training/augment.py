"""Augmentation of a whole batch on its device, with nothing that a CUDA graph cannot replay."""

import torch
from torch import Tensor
from torch.nn import functional

_MAX_TURN_RADIANS = 0.14
_MAX_ZOOM = 0.05
_MAX_SHIFT = 0.06  # In half-widths of the image.
_MAX_LOG_GAMMA = 0.1


def augment(images: Tensor) -> Tensor:
    """Give each image a random mirroring, rotation, zoom, shift and gamma.

    Args:
        images: (batch, 1, height, width), in 0–1. The result has the same shape.
    """
    count, _, height, width = images.shape
    draws = torch.rand(6, count, device=images.device) * 2 - 1
    mirror = (draws[0] > 0) * 2 - 1
    turn, zoom = draws[1] * _MAX_TURN_RADIANS, 1 + draws[2] * _MAX_ZOOM
    cos, sin = zoom * turn.cos(), zoom * turn.sin()

    # The grid runs from -1 to 1 on both axes, so a turn must allow for the aspect ratio.
    aspect = height / width
    across = torch.stack([cos * mirror, -sin * aspect, draws[3] * _MAX_SHIFT], dim=1)
    down = torch.stack([sin * mirror / aspect, cos, draws[4] * _MAX_SHIFT], dim=1)
    # Not affine_grid: broadcasting builds the same grid without its batched matrix product.
    x = (torch.arange(width, device=images.device) * 2 + 1) / width - 1
    y = (torch.arange(height, device=images.device) * 2 + 1) / height - 1
    by_x, by_y, shift = torch.stack([across, down], dim=1)[:, :, :, None, None].unbind(2)
    grid = (by_x * x + (by_y * y[:, None] + shift)).permute(0, 2, 3, 1)

    gamma = (draws[5] * _MAX_LOG_GAMMA).exp().view(-1, 1, 1, 1)
    return functional.grid_sample(images, grid, align_corners=False).pow_(gamma)

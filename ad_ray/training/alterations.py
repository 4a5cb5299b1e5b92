"""Copies of slices as another scanner or export might give them: in other contrast and sharpness.

A model that trains on them learns to ignore those differences. Nothing here reads the device's
values on the host, so a CUDA graph can replay it.
"""

import math

import torch
from torch import Tensor

_LEAST_GAMMA, _MOST_GAMMA = 0.7, 1.4
_BLUR = 1.5 / 176  # The Gaussian's sigma, as a share of the slice's width.
_SHARPENING = -0.7  # A negative share of the blur is an unsharp mask.
# Gamma, share of the blur, and whether it is mirrored.
_KINDS = ((_LEAST_GAMMA, 0, 0), (_MOST_GAMMA, 0, 0), (1, 1, 0), (1, _SHARPENING, 0), (1, 0, 1))


def alter_randomly(images: Tensor) -> Tensor:
    """Give each image a random gamma and a random amount of blur or sharpening.

    This is for a network that learns its features, and so can see a new copy in every epoch.

    Args:
        images: (batch, 1, height, width), in 0–1. The result has the same shape.
    """
    draws = torch.rand(2, len(images), 1, 1, 1, device=images.device)
    gamma = _LEAST_GAMMA * (draws[0] * math.log(_MOST_GAMMA / _LEAST_GAMMA)).exp()
    return _alter(images, gamma, _SHARPENING + draws[1] * (1 - _SHARPENING))


def alter_by_kind(images: Tensor) -> Tensor:
    """Give each image the one alteration that `kinds_of` picks for it.

    This is for fixed features, which are computed only once for each image.

    Args:
        images: (batch, 1, height, width), in 0–1. The result has the same shape.
    """
    kinds = kinds_of((images[:, 0] * 255).round().to(torch.uint8))
    gamma, blur, mirror = images.new_tensor(_KINDS)[kinds].T[:, :, None, None, None]
    return _alter(torch.where(mirror > 0, images.flip(-1), images), gamma, blur)


def kinds_of(stored: Tensor) -> Tensor:
    """Pick a kind of alteration for each of the (batch, height, width) uint8 images.

    The pixels decide, so that neither the files' order nor the number of workers matters.
    """
    return stored.sum(dim=(1, 2), dtype=torch.uint8).long() % len(_KINDS)


def _alter(images: Tensor, gamma: Tensor, blur: Tensor) -> Tensor:
    down, across = (_blur_matrix(size, images) for size in images.shape[2:])
    return torch.lerp(images, down @ images @ across.T, blur).clamp_(0, 1).pow_(gamma)


def _blur_matrix(size: int, images: Tensor) -> Tensor:
    """On one channel, two matrix products are quicker than a convolution."""
    place = torch.arange(size, device=images.device)
    distance = (place[:, None] - place) / (_BLUR * images.shape[3])
    weights = (-(distance**2) / 2).exp() * (distance.abs() < 4)  # Denormal numbers are slow.
    return weights / weights.sum(dim=1, keepdim=True)

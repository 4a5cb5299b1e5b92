"""Turn stored images into a network's inputs, and run a network over many of them."""

from collections.abc import Callable

import torch
from torch import Tensor


def to_input(stored: Tensor) -> Tensor:
    """Turn (batch, height, width) uint8 images into a network's input.

    The result is (batch, 1, height, width) in 0–1, with its channels last in memory. Floats are
    taken to be fixed features, and are returned as they are.
    """
    if stored.is_floating_point():
        return stored
    return (stored / 255).unsqueeze(-1).permute(0, 3, 1, 2)


@torch.no_grad()
def apply_in_batches(
    function: Callable[[Tensor], Tensor],
    images: Tensor,
    rows: Tensor,
    device: torch.device | None = None,
) -> Tensor:
    """Apply `function` to `to_input(images[rows])` without gradients, and join its results.

    Batches are small enough to stay in a CPU's cache, or large enough to fill a GPU.

    Args:
        images: (all rows, height, width) uint8, or (all rows, features) floats.
        device: Where to compute. The default is where `images` are.
    """
    device = device or images.device
    if not len(rows):  # Not every network takes an empty batch.
        return function(to_input(images[:1].to(device)))[:0]
    pixels = 2**22 if device.type == "cuda" or images.is_floating_point() else 2**19
    batches = rows.split(max(1, pixels // images[0].numel()))
    return torch.cat([function(to_input(images[batch].to(device))) for batch in batches])

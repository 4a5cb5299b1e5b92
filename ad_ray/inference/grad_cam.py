"""Where in a slice a network finds its evidence, by HiResCAM.

The manual and the file names call this Grad-CAM. Grad-CAM proper averages each channel's gradient
over the cells of the feature map. Here each cell keeps its own gradient, which is the variant named
HiResCAM. The two agree for a network that ends in global average pooling.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ad_ray.models.inputs import to_input
from ad_ray.models.layers import FeatureMap

_PIXELS_AT_ONCE = 2**18


@contextmanager
def _at_maps(network: nn.Module, hook: Callable[..., Tensor | None]) -> Iterator[None]:
    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, FeatureMap):
                hooks.enter_context(layer.register_forward_hook(hook))
        yield


def _batches(images: np.ndarray) -> Iterator[Tensor]:
    size = max(1, _PIXELS_AT_ONCE // images[0].size)
    return (to_input(torch.tensor(images[n : n + size])) for n in range(0, len(images), size))


@torch.no_grad()
def summed_maps(
    network: nn.Module, images: np.ndarray, weights: np.ndarray | None = None
) -> list[Tensor]:
    """Add up each of the network's feature maps over uint8 (images, height, width).

    `weights` has a factor for each image.
    """
    factors = torch.ones(len(images)) if weights is None else torch.tensor(weights).float()
    sums: dict[FeatureMap, Tensor] = {}

    def add(marker: FeatureMap, _: object, output: Tensor) -> None:
        weighted = output * factors[: len(output), None, None, None]
        sums[marker] = sums.get(marker, 0) + weighted.sum(dim=0)

    with _at_maps(network, add):
        for batch in _batches(images):
            network(batch)
            factors = factors[len(batch) :]
    return list(sums.values())


def grad_cam(
    network: nn.Module, images: np.ndarray, contrast: np.ndarray, typical: Sequence[Tensor] = ()
) -> np.ndarray | None:
    """Compute each image's HiResCAM map, or None for a network with no feature map.

    The maps have the images' shape. They are signed, and scaled so that a map's mean is its image's
    part in the score.

    Args:
        network: A network whose `FeatureMap` layers mark where to look.
        images: uint8 (images, height, width).
        contrast: A weight for each class. The score is `contrast @ logits`.
        typical: For each feature map, the activations to measure from, in place of zero.
    """
    maps: dict[FeatureMap, Tensor] = {}

    def cut_here(marker: FeatureMap, _: object, output: Tensor) -> Tensor:
        # The gradient then stops at the map, and exists even under a frozen backbone.
        maps[marker] = output.detach().requires_grad_()
        return maps[marker].clone()  # The next layer may work in place.

    found = []
    with _at_maps(network, cut_here), torch.enable_grad():
        for batch in _batches(images):
            score = (network(batch) @ torch.tensor(contrast, dtype=torch.float32)).sum()
            if not maps:
                return None
            gradients = torch.autograd.grad(score, list(maps.values()))
            # Under a flattening head, averaging over cells would lose where the evidence is.
            parts = zip(maps.items(), gradients, typical or torch.zeros(len(maps)), strict=True)
            spread = [
                _over_image(
                    marker, (gradient * (cells.detach() - usual)).sum(dim=1), images[0].shape
                )
                for (marker, cells), gradient, usual in parts
            ]
            found.append(np.sum(spread, axis=0))
    return np.concatenate(found)


def _over_image(marker: FeatureMap, cells: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    """Spreads each cell over its pixels, so that branches with different grids can be added."""
    axes = []
    for pixels, count in zip(shape, cells.shape[1:], strict=True):
        stride = marker.stride or pixels / count
        first = marker.first if marker.stride else (stride - 1) / 2
        axes.append(((torch.arange(pixels) - first) / stride * 2 + 1) / count - 1)
    grid = torch.stack(torch.meshgrid(axes[::-1], indexing="xy"), dim=-1)[None]
    beyond = "zeros" if marker.stride else "border"
    spread = functional.grid_sample(cells[None] * cells[0].numel(), grid, "bilinear", beyond, False)
    return spread[0].numpy()

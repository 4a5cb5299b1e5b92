"""Grad-CAM: where in a slice a network finds its evidence for a class."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ad_ray.models.layers import FeatureMap
from ad_ray.models.registry import to_input

_OVERLAY_SIDE = 256


def grad_cam(network: nn.Module, image: np.ndarray, target: int) -> np.ndarray | None:
    """A map in 0–1 over the uint8 image; None for a network with no convolutional map."""
    maps: dict[FeatureMap, Tensor] = {}

    def cut_here(marker: FeatureMap, _: object, output: Tensor) -> Tensor:
        # The gradient then stops at the map, and exists even under a frozen backbone.
        maps[marker] = output.detach().requires_grad_()
        return maps[marker].clone()  # The next layer may work in place.

    markers = [layer for layer in network.modules() if isinstance(layer, FeatureMap)]
    hooks = [marker.register_forward_hook(cut_here) for marker in markers]
    try:
        with torch.enable_grad():
            logits = network(to_input(torch.tensor(image[None])))[0]
            if not maps:
                return None
            # What raises every class alike is evidence for none.
            gradients = torch.autograd.grad(logits[target] - logits.mean(), list(maps.values()))
    finally:
        for hook in hooks:
            hook.remove()
    # Each cell keeps its own gradient. Under global pooling that is Grad-CAM exactly; under a
    # flattening head, averaging the gradient over cells would lose where the evidence is.
    evidence = sum(
        _over_image(marker, (gradient * cells.detach()).sum(dim=1, keepdim=True), image.shape)
        for (marker, cells), gradient in zip(maps.items(), gradients, strict=True)
    )
    return _scaled(np.maximum(evidence, 0))


def _over_image(marker: FeatureMap, cells: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    """Spreads each cell over its pixels, so that branches with different grids can be added."""
    axes = []
    for pixels, count in zip(shape, cells.shape[2:], strict=True):
        stride = marker.stride or pixels / count
        first = marker.first if marker.stride else (stride - 1) / 2
        axes.append(((torch.arange(pixels) - first) / stride * 2 + 1) / count - 1)
    grid = torch.stack(torch.meshgrid(axes[::-1], indexing="xy"), dim=-1)[None]
    beyond = "zeros" if marker.stride else "border"
    spread = functional.grid_sample(cells * cells.numel(), grid, "bilinear", beyond, False)
    return spread[0, 0].numpy()


def _scaled(heat: np.ndarray) -> np.ndarray:
    return heat / (heat.max() or 1)


def overlay(image: np.ndarray, heats: Sequence[np.ndarray]) -> bytes:
    """A PNG of the slice under the mean of these maps, which may have any sizes."""
    height, width = (max(1, side * _OVERLAY_SIDE // max(image.shape)) for side in image.shape)
    heat = _scaled(np.mean([cv2.resize(heat, (width, height)) for heat in heats], axis=0))
    grey = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)[..., None]
    colour = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_AUTUMN)
    opacity = 0.75 * heat[..., None]
    blend = (1 - opacity) * grey + opacity * colour
    return cv2.imencode(".png", blend.astype(np.uint8))[1].tobytes()

"""The evidence behind an answer: each member's map, by its weight in that answer."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from ad_ray.data.classes import control_class
from ad_ray.inference.grad_cam import grad_cam, mean_maps
from ad_ray.inference.overlay import overlays
from ad_ray.inference.torch_member import restore_network
from ad_ray.preprocessing.steps import preprocess
from ad_ray.recipes.schema import AXIAL, Preprocessing, Recipe

_TYPICAL_SLICES = 1024


def typical_maps(
    recipe: Recipe, classes: int, weights: dict[str, Tensor], images: np.ndarray
) -> bytes:
    """Serialise a linear member's mean feature maps over `images`.

    Its evidence is measured from these. Measured from zero, it would mostly show the weights.
    """
    rows = np.random.default_rng(0).permutation(len(images))[:_TYPICAL_SLICES]
    maps = mean_maps(restore_network(recipe, classes, weights), images[rows])
    return save({str(number): one.half().contiguous() for number, one in enumerate(maps)})


class Explainer:
    """Makes one member's evidence maps.

    It puts hooks on its networks, so they must be its own, and only one thread may use it at once.
    """

    def __init__(self, recipe: Recipe, networks: list[nn.Module], typical: bytes | None) -> None:
        self._recipe = recipe
        self._networks = [_with_mean_head(networks)] if recipe.needs_whole_subject else networks
        maps = load(typical) if typical else {}
        self._typical = [maps[str(number)].float() for number in range(len(maps))]

    def maps(
        self,
        slices: Sequence[Mapping[Preprocessing, np.ndarray]],
        images: Sequence[np.ndarray],
        contrast: np.ndarray,
    ) -> np.ndarray | None:
        """Compute a map for each axial image, as (images, height, width), or None if it has none.

        A linear member reads the mean of all `slices`, so it has the same map for every image.
        """
        settings, is_linear = self._recipe.preprocessing, self._recipe.needs_whole_subject
        if settings.view != AXIAL:  # Its map would be drawn over a slice that it never saw.
            return None
        if is_linear:
            tensors = np.stack([one[settings] for one in slices])
        else:
            tensors = np.stack([preprocess(image, settings) for image in images])
        total = np.zeros(tensors.shape, np.float32)
        for network in self._networks:
            if (found := grad_cam(network, tensors, contrast, self._typical)) is None:
                return None
            total += found / len(self._networks)
        shape = len(images), *total.shape[1:]
        return np.broadcast_to(total.mean(axis=0), shape) if is_linear else total


def _with_mean_head(networks: list[nn.Module]) -> nn.Module:
    """The folds share their features, so one pass gives the mean of their maps."""
    heads, network = [one.get_submodule("head").state_dict() for one in networks], networks[0]
    mean = {key: torch.stack([head[key] for head in heads]).mean(dim=0) for key in heads[0]}
    (network := deepcopy(network)).get_submodule("head").load_state_dict(mean)
    return network


def contrast_for(label: str, classes: Sequence[str]) -> np.ndarray:
    """Weigh the logits for `label`: a stage against the controls, any other against the rest."""
    own, control = np.array([name == label for name in classes], float), control_class(classes)
    if control is None or own[control]:
        return own - (1 - own) / (len(classes) - 1)
    return own - np.eye(len(classes))[control]


def explain(
    members: Sequence[tuple[Explainer, float]],
    slices: Sequence[Mapping[Preprocessing, np.ndarray]],
    images: Sequence[np.ndarray],
    contrast: np.ndarray,
) -> list[bytes]:
    """Draw the weighted members' evidence over each image, as PNGs. Empty if none has a map."""
    found = [explainer.maps(slices, images, weight * contrast) for explainer, weight in members]
    layers = [maps for maps in found if maps is not None]
    return overlays(images, layers) if layers or not members else []

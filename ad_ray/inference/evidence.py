"""The evidence behind an answer: each member's map, by its weight in that answer."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from ad_ray.data.classes import control_class
from ad_ray.inference.grad_cam import grad_cam, summed_maps
from ad_ray.inference.overlay import overlays
from ad_ray.inference.torch_member import restore_network
from ad_ray.models.age_line import AgeLine
from ad_ray.preprocessing.steps import preprocess
from ad_ray.recipes.schema import AXIAL, Preprocessing, Recipe
from ad_ray.training.age_sample import AgeSample

_TYPICAL_SLICES = 1024
_AGEING_SLICES = 4096  # A slope needs more than a mean does, if no backbone makes them slow.
_SLOPE = "slope-"


def typical_maps(
    recipe: Recipe,
    classes: int,
    weights: dict[str, Tensor],
    images: np.ndarray,
    controls: AgeSample | None = None,
) -> bytes:
    """Serialise a linear member's mean feature maps over `images`.

    Its evidence is measured from these. Measured from zero, it would mostly show the weights.

    Args:
        controls: For a member that is adjusted for age. The maps' slope in them is added.
    """
    network, rng = restore_network(recipe, classes, weights), np.random.default_rng(0)
    rows = rng.permutation(len(images))[:_TYPICAL_SLICES]
    maps = {str(n): one / len(rows) for n, one in enumerate(summed_maps(network, images[rows]))}
    if controls:
        most = _TYPICAL_SLICES if recipe.backbones else _AGEING_SLICES
        controls = controls.only(rng.permutation(len(controls.rows))[:most])
        slopes = summed_maps(network, images[controls.rows], controls.slope_weights())
        maps |= {f"{_SLOPE}{n}": one for n, one in enumerate(slopes)}
    return save({name: one.half().contiguous() for name, one in maps.items()})


class Explainer:
    """Makes one member's evidence maps.

    It puts hooks on its networks, so they must be its own, and only one thread may use it at once.
    """

    def __init__(
        self,
        recipe: Recipe,
        networks: list[nn.Module],
        typical: bytes | None,
        age_lines: Sequence[AgeLine] = (),
    ) -> None:
        self._recipe, self._age_lines = recipe, age_lines
        self._networks = [_with_mean_head(networks)] if recipe.needs_whole_subject else networks
        self._typical = (
            {name: one.float() for name, one in load(typical).items()} if typical else {}
        )

    def _typical_at(self, age: float | None) -> list[Tensor]:
        """The stored means, plus what normal ageing adds to them by this age."""
        names = sorted(filter(str.isdigit, self._typical), key=int)
        if age is None or not self._age_lines:
            return [self._typical[name] for name in names]
        ageing = float(np.mean([line.from_centre(age) for line in self._age_lines]))
        return [self._typical[name] + ageing * self._typical[_SLOPE + name] for name in names]

    def maps(
        self,
        slices: Sequence[Mapping[Preprocessing, np.ndarray]],
        images: Sequence[np.ndarray],
        contrast: np.ndarray,
        age: float | None = None,
    ) -> np.ndarray | None:
        """Compute a map for each axial image, as (images, height, width), or None if it has none.

        A linear member reads the mean of all `slices`, so it has the same map for every image.
        With an `age` that it is adjusted for, the map leaves out what is normal at that age.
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
            if (found := grad_cam(network, tensors, contrast, self._typical_at(age))) is None:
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
    age: float | None = None,
) -> list[bytes]:
    """Draw the weighted members' evidence over each image, as PNGs. Empty if none has a map."""
    found = [one.maps(slices, images, weight * contrast, age) for one, weight in members]
    layers = [maps for maps in found if maps is not None]
    return overlays(images, layers) if layers or not members else []

"""The three kinds of network, and how each is assembled from a recipe's keys."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from ad_ray.models.backbones import Branch, Branches
from ad_ray.models.layers import PatchMask
from ad_ray.recipes.schema import GradientRecipe, LogisticRecipe, Recipe


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """The argument of a function under `@register_network`.

    Attributes:
        classes: The number of logits.
        height: Of the input, in pixels.
        width: Of the input, in pixels.
        dropout: The dropout rate for dense layers.
        map_dropout: The dropout rate for feature maps.
    """

    classes: int
    height: int
    width: int
    dropout: float = 0
    map_dropout: float = 0


@dataclass(frozen=True, kw_only=True)
class HeadConfig:
    """The argument of a function under `@register_head`.

    Attributes:
        features: The length of the head's input, which joins the features of all the backbones.
        classes: The number of logits.
        dropout: The dropout rate.
    """

    features: int
    classes: int
    dropout: float = 0


type NetworkBuilder = Callable[[NetworkConfig], nn.Module]
type HeadBuilder = Callable[[HeadConfig], nn.Module]
type LinearModelBuilder = Callable[[NetworkConfig, Sequence[Any]], nn.Module]


class Architecture[R: Recipe](ABC):
    """A registered function, and the way to make a recipe's whole network with it."""

    needs_backbones: ClassVar[bool] = False
    takes_backbones: ClassVar[bool] = True

    @abstractmethod
    def build(self, recipe: R, classes: int, backbones: Sequence[Any]) -> nn.Module:
        """Assemble the network. `backbones` are the timm models that the recipe names."""

    @abstractmethod
    def has_fixed_features(self, recipe: R) -> bool:
        """Return whether the network's `features` of an image are the same all through training."""


@dataclass(frozen=True)
class FromScratch(Architecture[GradientRecipe]):
    """A network with no pretrained part."""

    builder: NetworkBuilder
    takes_backbones = False

    def build(self, recipe: GradientRecipe, classes: int, backbones: Sequence[Any]) -> nn.Module:
        config = NetworkConfig(
            classes=classes,
            height=recipe.preprocessing.height,
            width=recipe.preprocessing.width,
            dropout=recipe.dropout,
            map_dropout=recipe.map_dropout,
        )
        return _with_patch_mask(recipe, self.builder(config))

    def has_fixed_features(self, recipe: GradientRecipe) -> bool:
        return False


@dataclass(frozen=True)
class HeadOnBackbones(Architecture[GradientRecipe]):
    """Pretrained backbones side by side, frozen or fine-tuned, under a new head."""

    builder: HeadBuilder
    as_pretrained: bool
    needs_backbones = True

    def build(self, recipe: GradientRecipe, classes: int, backbones: Sequence[Any]) -> nn.Module:
        features = Branches([Branch(one, self.as_pretrained) for one in backbones], recipe.frozen)
        count = features.fit_to_size(recipe.preprocessing.height, recipe.preprocessing.width)
        head = self.builder(HeadConfig(features=count, classes=classes, dropout=recipe.dropout))
        return _with_patch_mask(recipe, nn.Sequential(OrderedDict(features=features, head=head)))

    def has_fixed_features(self, recipe: GradientRecipe) -> bool:
        return recipe.frozen and not (recipe.augment or recipe.select_features)


@dataclass(frozen=True)
class LinearModel(Architecture[LogisticRecipe]):
    """Fixed `features`, with or without backbones, under a linear `head`."""

    builder: LinearModelBuilder

    def build(self, recipe: LogisticRecipe, classes: int, backbones: Sequence[Any]) -> nn.Module:
        size = recipe.preprocessing
        config = NetworkConfig(classes=classes, height=size.height, width=size.width)
        return self.builder(config, backbones)

    def has_fixed_features(self, recipe: LogisticRecipe) -> bool:
        return True


def _with_patch_mask(recipe: GradientRecipe, network: nn.Module) -> nn.Module:
    if not recipe.select_features:
        return network
    size = recipe.preprocessing
    return nn.Sequential(PatchMask(size.height, size.width), network)

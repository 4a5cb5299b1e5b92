"""The network of the TinyNet paper."""

from torch import nn

from ad_ray.models.architectures import NetworkConfig
from ad_ray.models.keras_style import keras_sequential
from ad_ray.models.layers import FeatureMap, Flatten, MapDropout
from ad_ray.models.registry import register_network


@register_network("tinynet")
def tinynet(config: NetworkConfig) -> nn.Module:
    """Build two 2×2 convolutions, with no pooling, under a linear layer."""
    return keras_sequential(
        *(nn.Conv2d(1, 32, 2), nn.ReLU(inplace=True), nn.Conv2d(32, 32, 2), nn.ReLU(inplace=True)),
        *(FeatureMap(first=1, stride=1), MapDropout(config.map_dropout), Flatten()),
        nn.Linear(32 * (config.height - 2) * (config.width - 2), config.classes),
    )

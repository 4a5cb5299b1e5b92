"""The network of the cnn32 paper: three blocks of an unpadded convolution and a pool."""

from torch import nn

from ad_ray.models.architectures import NetworkConfig
from ad_ray.models.keras_style import dense_classifier, keras_sequential
from ad_ray.models.layers import FeatureMap, MapDropout
from ad_ray.models.registry import register_network


@register_network("cnn32")
def cnn32(config: NetworkConfig, last_stride: int = 1) -> nn.Module:
    """Build the network as the paper's text describes it."""
    layers: list[nn.Module] = []
    height, width = config.height, config.width
    for inputs, outputs, stride in ((1, 16, 1), (16, 32, 1), (32, 64, last_stride)):
        # The third block's map has too few cells to point at anything.
        marker = [FeatureMap(first=4.5, stride=4)] * (outputs == 32)
        # Pooling before the ReLU gives the same values for a quarter of the work.
        layers += [nn.Conv2d(inputs, outputs, 3, stride), nn.MaxPool2d(2), nn.ReLU(), *marker]
        layers += [MapDropout(config.map_dropout)]
        height, width = (max(0, (side - 3) // stride + 1) // 2 for side in (height, width))
    classifier = dense_classifier(64 * height * width, 130, config.classes, config.dropout)
    return keras_sequential(*layers, *classifier)


@register_network("cnn32-strided")
def cnn32_strided(config: NetworkConfig) -> nn.Module:
    """Build it with a stride of 2 in the last convolution, which gives the paper's map sizes."""
    return cnn32(config, last_stride=2)

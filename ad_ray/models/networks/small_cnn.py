"""Our small CNN. Global pooling leaves it little room to memorise a subject's anatomy."""

from torch import nn

from ad_ray.models.architectures import NetworkConfig
from ad_ray.models.layers import FeatureMap, MapDropout
from ad_ray.models.registry import register_network
from ad_ray.models.tissue import RelativeBrightness

# Input channels, output channels, kernel size, stride.
_BLOCKS = ((1, 16, 5, 2), (16, 32, 3, 2), (32, 64, 3, 2), (64, 64, 3, 1))


@register_network("small-cnn")
def small_cnn(config: NetworkConfig) -> nn.Module:
    """Build four convolutions with batch norm, under global average pooling."""
    layers: list[nn.Module] = [RelativeBrightness()]
    for inputs, outputs, kernel, stride in _BLOCKS:
        layers += [nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)]
        layers += [nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    layers += [FeatureMap(first=0, stride=8), MapDropout(config.map_dropout)]
    pooling = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(config.dropout)]
    return nn.Sequential(*layers, *pooling, nn.Linear(_BLOCKS[-1][1], config.classes))

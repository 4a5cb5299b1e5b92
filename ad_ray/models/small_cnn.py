"""Our small CNN. Global pooling leaves it little room to memorise a subject's folds."""

from torch import nn

from ad_ray.models.layers import FeatureMap, MapDropout
from ad_ray.models.tissue import RelativeBrightness

# Input channels, output channels, kernel size, stride.
_BLOCKS = ((1, 16, 5, 2), (16, 32, 3, 2), (32, 64, 3, 2), (64, 64, 3, 1))


def small_cnn(
    classes: int, height: int, width: int, dropout: float, map_dropout: float
) -> nn.Module:
    layers: list[nn.Module] = [RelativeBrightness()]
    for inputs, outputs, kernel, stride in _BLOCKS:
        layers += [nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)]
        layers += [nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    layers += [FeatureMap(first=0, stride=8), MapDropout(map_dropout)]
    pooling = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, *pooling, nn.Linear(_BLOCKS[-1][1], classes))

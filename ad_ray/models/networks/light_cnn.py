"""The network of the light-cnn paper."""

from torch import nn

from ad_ray.models.architectures import NetworkConfig
from ad_ray.models.keras_style import dense_classifier, keras_sequential
from ad_ray.models.layers import FeatureMap, MapDropout
from ad_ray.models.registry import register_network


@register_network("light-cnn")
def light_cnn(config: NetworkConfig) -> nn.Module:
    """Build two blocks of two convolutions and a pool, under one hidden dense layer."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((1, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)]
        layers += [nn.Conv2d(outputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
        layers += [MapDropout(config.map_dropout)]
    features = 64 * (config.height // 4) * (config.width // 4)
    classifier = dense_classifier(features, 128, config.classes, config.dropout)
    return keras_sequential(*layers, FeatureMap(), *classifier)

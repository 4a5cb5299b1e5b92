"""Layers as Keras sets them up, for the networks of the papers, which all used it."""

from torch import nn

from ad_ray.models.layers import Flatten


def keras_sequential(*layers: nn.Module) -> nn.Sequential:
    """Chain the layers, and give them Keras's default start: Glorot weights and zero biases."""
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


def dense_classifier(features: int, units: int, classes: int, dropout: float) -> list[nn.Module]:
    """Return layers that flatten their input, and classify it through one hidden layer."""
    hidden = [nn.Linear(features, units), nn.ReLU(inplace=True), nn.Dropout(dropout)]
    return [Flatten(), *hidden, nn.Linear(units, classes)]

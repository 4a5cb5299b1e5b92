"""The papers' networks. Each takes (batch, 1, height, width) in 0–1 and gives logits."""

from torch import nn


def _keras_initialised(*layers: nn.Module) -> nn.Sequential:
    """The papers used Keras, whose default is Glorot weights and zero biases."""
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


def _dense_head(features: int, units: int, classes: int, dropout: float) -> list[nn.Module]:
    hidden = [nn.Linear(features, units), nn.ReLU(inplace=True), nn.Dropout(dropout)]
    return [nn.Flatten(), *hidden, nn.Linear(units, classes)]


def cnn32(classes: int, height: int, width: int, dropout: float) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((1, 16), (16, 32), (32, 64)):
        # Pooling before the ReLU gives the same values for a quarter of the work.
        layers += [nn.Conv2d(inputs, outputs, 3), nn.MaxPool2d(2), nn.ReLU(), nn.Dropout(dropout)]
        height, width = max(0, height - 2) // 2, max(0, width - 2) // 2
    return _keras_initialised(*layers, *_dense_head(64 * height * width, 130, classes, dropout))


def light_cnn(classes: int, height: int, width: int, dropout: float) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((1, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)]
        layers += [nn.Conv2d(outputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
        layers += [nn.Dropout(dropout / 2)]
    features = 64 * (height // 4) * (width // 4)
    return _keras_initialised(*layers, *_dense_head(features, 128, classes, dropout))

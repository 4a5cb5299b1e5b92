"""The papers' networks and heads. A network takes (batch, 1, height, width) in 0–1."""

from torch import nn

from ad_ray.models.layers import FeatureMap, Flatten, MapDropout


def _keras_initialised(*layers: nn.Module) -> nn.Sequential:
    """The papers used Keras, whose default is Glorot weights and zero biases."""
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


def _dense_head(features: int, units: int, classes: int, dropout: float) -> list[nn.Module]:
    hidden = [nn.Linear(features, units), nn.ReLU(inplace=True), nn.Dropout(dropout)]
    return [Flatten(), *hidden, nn.Linear(units, classes)]


def cnn32(
    classes: int, height: int, width: int, dropout: float, map_dropout: float, last_stride: int = 1
) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in ((1, 16, 1), (16, 32, 1), (32, 64, last_stride)):
        # The third block's map has too few cells to point at anything.
        marker = [FeatureMap(first=4.5, stride=4)] * (outputs == 32)
        # Pooling before the ReLU gives the same values for a quarter of the work.
        layers += [nn.Conv2d(inputs, outputs, 3, stride), nn.MaxPool2d(2), nn.ReLU(), *marker]
        layers += [MapDropout(map_dropout)]
        height, width = (max(0, (side - 3) // stride + 1) // 2 for side in (height, width))
    return _keras_initialised(*layers, *_dense_head(64 * height * width, 130, classes, dropout))


def light_cnn(
    classes: int, height: int, width: int, dropout: float, map_dropout: float
) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((1, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)]
        layers += [nn.Conv2d(outputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
        layers += [MapDropout(map_dropout)]
    head = _dense_head(64 * (height // 4) * (width // 4), 128, classes, dropout)
    return _keras_initialised(*layers, FeatureMap(), *head)


def tinynet(classes: int, height: int, width: int, dropout: float, map_dropout: float) -> nn.Module:
    return _keras_initialised(
        *(nn.Conv2d(1, 32, 2), nn.ReLU(inplace=True), nn.Conv2d(32, 32, 2), nn.ReLU(inplace=True)),
        *(FeatureMap(first=1, stride=1), MapDropout(map_dropout), Flatten()),
        nn.Linear(32 * (height - 2) * (width - 2), classes),
    )


def bio_ad_head(features: int, classes: int, dropout: float) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((features, 100), (100, 40)):
        keras_norm = nn.BatchNorm1d(outputs, eps=1e-3, momentum=0.01)
        layers += [nn.Linear(inputs, outputs), keras_norm, nn.ReLU(), nn.Dropout(dropout)]
    return _keras_initialised(*layers, nn.Linear(40, classes))


def hybrid_head(features: int, classes: int, dropout: float) -> nn.Module:
    first = nn.Linear(features, 1024), nn.ReLU(inplace=True)
    return _keras_initialised(*first, *_dense_head(1024, 1024, classes, dropout))


def linear_head(features: int, classes: int, dropout: float) -> nn.Module:
    return _keras_initialised(nn.Dropout(dropout), nn.Linear(features, classes))

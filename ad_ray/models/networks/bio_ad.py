"""The head of the Bio-AD paper."""

from torch import nn

from ad_ray.models.architectures import HeadConfig
from ad_ray.models.keras_style import keras_sequential
from ad_ray.models.registry import register_head


@register_head("bio-ad")
def bio_ad_head(config: HeadConfig) -> nn.Module:
    """Build two hidden dense layers, each with batch norm and dropout."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((config.features, 100), (100, 40)):
        keras_norm = nn.BatchNorm1d(outputs, eps=1e-3, momentum=0.01)
        layers += [nn.Linear(inputs, outputs), keras_norm, nn.ReLU(), nn.Dropout(config.dropout)]
    return keras_sequential(*layers, nn.Linear(40, config.classes))

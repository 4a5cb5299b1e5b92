"""The head of the hybrid paper."""

from torch import nn

from ad_ray.models.architectures import HeadConfig
from ad_ray.models.keras_style import dense_classifier, keras_sequential
from ad_ray.models.registry import register_head


@register_head("hybrid")
def hybrid_head(config: HeadConfig) -> nn.Module:
    """Build two hidden dense layers of 1,024 units, with dropout after the second."""
    first = nn.Linear(config.features, 1024), nn.ReLU(inplace=True)
    return keras_sequential(*first, *dense_classifier(1024, 1024, config.classes, config.dropout))

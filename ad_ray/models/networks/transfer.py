"""The usual head for transfer learning."""

from torch import nn

from ad_ray.models.architectures import HeadConfig
from ad_ray.models.keras_style import keras_sequential
from ad_ray.models.registry import register_head


@register_head("transfer", as_pretrained=True)
def linear_head(config: HeadConfig) -> nn.Module:
    """Build one linear layer, after dropout."""
    return keras_sequential(nn.Dropout(config.dropout), nn.Linear(config.features, config.classes))

"""Focal loss."""

from torch import Tensor

from ad_ray.training.losses import register_loss
from ad_ray.training.losses.cross_entropy import CrossEntropy

_GAMMA = 2


@register_loss("focal")
class Focal(CrossEntropy):
    """Scales cross-entropy down on the rows that the network already gets right."""

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        cross_entropy = super().__call__(logits, labels)
        return (1 - (-cross_entropy).exp()) ** _GAMMA * cross_entropy

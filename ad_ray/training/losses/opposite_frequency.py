"""The weighted loss of the light-cnn paper, its equation 9."""

from torch import Tensor

from ad_ray.training.losses import Loss, register_loss
from ad_ray.training.losses.cross_entropy import one_vs_rest


@register_loss("opposite-frequency")
class OppositeFrequency(Loss):
    """Scores each class against the rest, and weighs each side by the other side's frequency."""

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        return one_vs_rest(logits, labels, self.sigmoid, 1 - self.frequency, self.frequency)

"""Cross-entropy, weighted by the inverse of each class's frequency."""

from torch import Tensor

from ad_ray.training.losses import EPSILON, register_loss
from ad_ray.training.losses.cross_entropy import CrossEntropy


@register_loss("class-weights")
class ClassWeighted(CrossEntropy):
    """Gives every class the same total weight. The mean weight of a row is 1."""

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        weight = 1 / (len(self.frequency) * self.frequency[labels] + EPSILON)
        return weight * super().__call__(logits, labels)

"""Cross-entropy on logits that are shifted by the class priors."""

import torch
from torch import Tensor

from ad_ray.training.losses import register_loss
from ad_ray.training.losses.cross_entropy import CrossEntropy


@register_loss("logit-adjustment")
class LogitAdjusted(CrossEntropy):
    """Adds each class's log prior to its logit, so that the network need not learn the prior."""

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        prior = self.frequency.logit() if self.sigmoid else self.frequency.log()
        # A class with no training rows keeps its logit, which training then pushes down.
        return super().__call__(logits + torch.where(self.frequency > 0, prior, 0), labels)

"""Cross-entropy, which is the default loss."""

import torch
from torch import Tensor
from torch.nn import functional

from ad_ray.training.losses import EPSILON, Loss, register_loss


@register_loss("cross-entropy")
class CrossEntropy(Loss):
    """Categorical for softmax outputs. For sigmoid outputs it is binary, summed over classes."""

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.sigmoid:
            return one_vs_rest(logits, labels, sigmoid=True)
        return functional.cross_entropy(logits, labels, reduction="none")


def one_vs_rest(
    logits: Tensor,
    labels: Tensor,
    sigmoid: bool,
    positive_weight: Tensor | int = 1,
    negative_weight: Tensor | int = 1,
) -> Tensor:
    """Sum, for each row, the binary cross-entropy of every class against the rest.

    Args:
        logits: (rows, classes).
        labels: (rows,), class numbers.
        sigmoid: Whether probabilities come from a sigmoid of each logit, or from a softmax.
        positive_weight: A number or (classes,). It weighs the term of a row's own class.
        negative_weight: A number or (classes,). It weighs the terms of the other classes.
    """
    if sigmoid:
        log_yes, log_no = functional.logsigmoid(logits), functional.logsigmoid(-logits)
    else:
        log_yes, log_no = logits.log_softmax(1), (1 - logits.softmax(1) + EPSILON).log()
    is_class = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    return -torch.where(is_class, positive_weight * log_yes, negative_weight * log_no).sum(dim=1)

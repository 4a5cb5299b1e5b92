"""Losses, a value for each row, so that workers' sums add up to the batch's."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_EPSILON = 1e-7
_FOCAL_GAMMA = 2


@dataclass(frozen=True)
class Losses:
    frequency: Tensor  # Of each class, among the training rows.
    sigmoid: bool  # Each output answers its class against the rest; else they form a softmax.

    def plain(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.sigmoid:
            return self._against_the_rest(logits, labels, 1, 1)
        return functional.cross_entropy(logits, labels, reduction="none")

    def class_weighted(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Every class weighs the same in all, and the mean weight of a row is 1."""
        weight = 1 / (len(self.frequency) * self.frequency[labels] + _EPSILON)
        return weight * self.plain(logits, labels)

    def opposite_frequency(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Equation 9 of the light-cnn paper: a class and the rest weigh alike."""
        return self._against_the_rest(logits, labels, 1 - self.frequency, self.frequency)

    def focal(self, logits: Tensor, labels: Tensor) -> Tensor:
        plain = self.plain(logits, labels)
        return (1 - (-plain).exp()) ** _FOCAL_GAMMA * plain

    def logit_adjusted(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The prior is added in training only, so the network's own logits leave it out."""
        prior = self.frequency.logit() if self.sigmoid else self.frequency.log()
        # A class with no training rows keeps its logit, which training then pushes down.
        return self.plain(logits + torch.where(self.frequency > 0, prior, 0), labels)

    def _against_the_rest(
        self, logits: Tensor, labels: Tensor, own: Tensor | int, rest: Tensor | int
    ) -> Tensor:
        if self.sigmoid:
            log_yes, log_no = functional.logsigmoid(logits), functional.logsigmoid(-logits)
        else:
            log_yes, log_no = logits.log_softmax(1), (1 - logits.softmax(1) + _EPSILON).log()
        is_class = labels[:, None] == torch.arange(len(self.frequency), device=labels.device)
        return -torch.where(is_class, own * log_yes, rest * log_no).sum(dim=1)

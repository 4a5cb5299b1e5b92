"""The loss functions, one a file. A recipe selects one with its `loss` key.

To add one, put a file in this folder that holds a subclass of `Loss` under `@register_loss`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor

from ad_ray.recipes.registry import Registry

EPSILON = 1e-7  # Keeps logarithms and divisions finite.


class Loss(ABC):
    """A loss function, set up for one fold's training rows.

    Attributes:
        frequency: (classes,), each class's share of the training rows, on the training device.
        sigmoid: Whether each output scores its class against the rest. If not, the outputs
            form a softmax.
        names: The classes' names. Empty where the loss is only checked or timed.
    """

    def __init__(self, frequency: Tensor, sigmoid: bool, names: Sequence[str] = ()) -> None:
        self.frequency, self.sigmoid, self.names = frequency, sigmoid, names

    @classmethod
    def from_labels(
        cls, training_labels: Tensor, classes: int, sigmoid: bool = False, names: Sequence[str] = ()
    ) -> Self:
        """Set the loss up with the class frequencies of `training_labels`."""
        counts = torch.bincount(training_labels, minlength=classes)
        return cls(counts / len(training_labels), sigmoid, names)

    @abstractmethod
    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return each row's loss, unreduced, so that the workers' sums add up to the batch's.

        A CUDA graph replays this, so it must not read a tensor's values, as `.item()` does.

        Args:
            logits: (rows, classes), float32.
            labels: (rows,), class numbers.

        Returns:
            (rows,)
        """


LOSSES: Registry[str, type[Loss]] = Registry(__name__)


def register_loss[L: Loss](name: str) -> Callable[[type[L]], type[L]]:
    """Make the decorated class available to recipes as `loss = name`."""

    def register(loss: type[L]) -> type[L]:
        LOSSES.add(name, loss)
        return loss

    return register

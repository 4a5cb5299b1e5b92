"""The loss of a regression. It is not registered, since only `--target` may choose it."""

from torch import Tensor

from ad_ray.training.losses import Loss


class SquaredError(Loss):
    """For a network with one output, and labels that are standardised values."""

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        return (logits[:, 0] - labels) ** 2

"""An epoch's rows reach the device a block at a time, so they need not all fit there."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

BYTES_A_BLOCK = 2**26


class Feed:
    """`inputs` and `labels` hold the current block. They never move, as a CUDA graph requires."""

    def __init__(self, inputs: Tensor, labels: Tensor, batch_size: int) -> None:
        """The device is that of `labels`; `inputs` may be there or on the host."""
        self._every_input, self._every_label, self._batch_size = inputs, labels, batch_size
        batches = min(BYTES_A_BLOCK // inputs[0].nbytes, len(inputs)) // batch_size
        rows = batch_size * (batches + 1)
        self.inputs = inputs.new_empty((rows, *inputs.shape[1:]), device=labels.device)
        self.labels = labels.new_empty(rows)

    def batches(self, order: np.ndarray) -> Iterator[Tensor]:
        """For each batch of `order`, its rows in the block."""
        for rows in torch.as_tensor(order).split(len(self.labels)):
            self.inputs[: len(rows)].copy_(self._every_input[rows])
            self.labels[: len(rows)].copy_(self._every_label[rows])
            yield from torch.arange(len(rows), device=self.labels.device).split(self._batch_size)

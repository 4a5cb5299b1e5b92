"""An epoch's rows reach the device a block at a time, so they need not all fit there."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

BYTES_PER_BLOCK = 2**26


class BlockLoader:
    """Copies blocks of rows into two buffers, which never move, as a CUDA graph requires.

    Args:
        inputs: (rows, ...), on the training device or on the host.
        labels: (rows,), on the training device.

    Attributes:
        inputs: The buffer with the current block's inputs, on the training device.
        labels: The buffer with their labels.
    """

    def __init__(self, inputs: Tensor, labels: Tensor, batch_size: int) -> None:
        self._every_input, self._every_label, self._batch_size = inputs, labels, batch_size
        batches = min(BYTES_PER_BLOCK // inputs[0].nbytes, len(inputs)) // batch_size
        rows = batch_size * (batches + 1)
        self.inputs = inputs.new_empty((rows, *inputs.shape[1:]), device=labels.device)
        self.labels = labels.new_empty(rows)

    def batches(self, order: np.ndarray) -> Iterator[Tensor]:
        """Load the rows in `order`, and yield each batch's positions in the buffers."""
        for rows in torch.as_tensor(order).split(len(self.labels)):
            self.inputs[: len(rows)].copy_(self._every_input[rows])
            self.labels[: len(rows)].copy_(self._every_label[rows])
            yield from torch.arange(len(rows), device=self.labels.device).split(self._batch_size)

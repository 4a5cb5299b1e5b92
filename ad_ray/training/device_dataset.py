"""Hold a job's inputs, on the device if they fit: real rows, then one fold's synthetic rows."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ad_ray.data import arrays
from ad_ray.data.split import Synthetic
from ad_ray.models.inputs import apply_in_batches, to_input
from ad_ray.training.augment import augment
from ad_ray.training.memory import require_temporary_space, reserve_memory
from ad_ray.training.process_group import ProcessGroup

_ROWS_AT_ONCE = 512
_SHARE_OF_FREE_GPU = 0.3  # The rest is for the network.
# Bytes a pixel while a block of synthetic rows is made.
_TO_BLEND, _TO_AUGMENT = 16, 24
_ADVICE = (
    "Use a larger machine, fewer workers or --parallel trials on it, a recipe with smaller images, "
    "or a strategy that adds no images, such as --set imbalance=class-weights."
)

Encode = Callable[[Tensor], Tensor]


class DeviceDataset:
    """Holds images or their fixed features. Real rows are prepared once for all the folds.

    Args:
        images: (real rows, height, width) uint8.
        encode: Turns a batch of network inputs into fixed features. With None, images are held.
        gpu_share: This process's share of the GPU's memory, under 1 where trials share a GPU.
    """

    def __init__(
        self,
        images: np.ndarray,
        device: torch.device,
        process_group: ProcessGroup,
        encode: Encode | None,
        gpu_share: float = 1,
    ) -> None:
        with warnings.catch_warnings(action="ignore"):  # Read-only shared memory; we never write.
            self._images = torch.from_numpy(images)
        if _fits_gpu(images.nbytes, device, gpu_share):
            self._images = self._images.to(device)
        self._device, self._process_group, self._encode = device, process_group, encode
        self._gpu_share = gpu_share
        self._rows = self._images[:0] if encode else self._images
        self._ready = len(self._rows)

    def with_synthetic(self, synthetic: Synthetic, on_progress: Callable[[float], None]) -> Tensor:
        """Return the real rows followed by these synthetic ones, which overwrite the last fold's.

        Every worker must call this with the same random state, to augment in the same way.

        Returns:
            (rows, height, width) uint8 or, with `encode`, (rows, features) floats.
        """
        real = len(self._images)
        total = real + len(synthetic.parent)
        starts = [*range(self._ready, real, _ROWS_AT_ONCE), *range(real, total, _ROWS_AT_ONCE)]
        spare = synthesis_bytes(self._images, synthetic) * (self._device.type == "cpu")
        if self._ready:
            self._grow(total, self._rows if self._encode else self._images, spare)
        for done, start in enumerate(starts, start=1):
            if start < real:
                block = self._images[start : start + _ROWS_AT_ONCE].to(self._device)
            else:
                columns = (column[start - real :][:_ROWS_AT_ONCE] for column in synthetic)
                block = _synthesize(self._images, Synthetic(*columns), self._device)
            if self._encode:
                mine = self._process_group.own_rows(torch.arange(len(block), device=block.device))
                block = self._process_group.gather(
                    apply_in_batches(self._encode, block, mine), len(block)
                )
            self._grow(total, block, spare)  # The size of features is known only now.
            self._rows[start : start + len(block)] = block
            on_progress(done / len(starts))
        self._ready = real
        return self._rows[:total]

    def _grow(self, total: int, like: Tensor, spare: int) -> None:
        if len(self._rows) >= total:
            return
        if not self._encode:
            self._rows = self._images  # Frees the last fold's rows first.
        grown = _allocate(total, like[0], self._device, self._gpu_share, spare)
        if self._ready:
            grown[: self._ready] = self._rows[: self._ready]
        self._rows = grown


def synthesis_bytes(images: Tensor, synthetic: Synthetic) -> int:
    """Return the working memory that making synthetic rows takes, besides the rows' own."""
    pixels = min(len(synthetic.parent), _ROWS_AT_ONCE) * images[0].numel()
    return pixels * (_TO_AUGMENT if synthetic.augmented.any() else _TO_BLEND)


def _fits_gpu(size: int, device: torch.device, share: float) -> bool:
    if device.type != "cuda":
        return False
    # Trials start together, so each would otherwise count the same free memory as its own.
    free, total = torch.cuda.mem_get_info(device)
    return size <= _SHARE_OF_FREE_GPU * min(free, share * total)


def _allocate(
    count: int, row: Tensor, device: torch.device, gpu_share: float, spare: int
) -> Tensor:
    """Allocate `count` rows like `row`, or refuse unless `spare` more bytes are also free."""
    shape, size = (count, *row.shape), count * row.nbytes
    if _fits_gpu(size, device, gpu_share):
        return row.new_empty(shape, device=device)
    purpose, in_memory = f"Holding {count:,} inputs", size <= arrays.MOST_BYTES_IN_MEMORY
    with reserve_memory(size * in_memory + spare, purpose, _ADVICE):
        if not in_memory:
            require_temporary_space(size, purpose, _ADVICE)
        rows = arrays.empty(shape, row.cpu().numpy().dtype)
        if in_memory:
            rows.fill(0)  # Until its pages are written, the next trial would count them as free.
    return torch.from_numpy(rows)


def _synthesize(images: Tensor, synthetic: Synthetic, device: torch.device) -> Tensor:
    parent, partner, share, augmented = synthetic
    weight = torch.as_tensor(share, dtype=torch.float32, device=device).view(-1, 1, 1, 1)
    made = torch.lerp(
        to_input(images[parent].to(device)), to_input(images[partner].to(device)), weight
    )
    if augmented.any():
        made[augmented] = augment(made[augmented])
    return made[:, 0].mul_(255).round_().to(torch.uint8)

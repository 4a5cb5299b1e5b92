"""What the loop reads, on the device if it fits: real rows, then one fold's synthetic rows."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ad_ray.data import arrays
from ad_ray.data.split import Synthetic
from ad_ray.models.registry import apply_in_batches, to_input
from ad_ray.training.augment import augment
from ad_ray.training.team import Team

_ROWS_AT_ONCE = 512
_SHARE_OF_FREE_GPU = 0.3  # The rest is for the network, and for trials that share the GPU.

Encode = Callable[[Tensor], Tensor]


class Resident:
    """Holds uint8 images or, given `encode`, their fixed features, each computed once."""

    def __init__(
        self, images: np.ndarray, device: torch.device, team: Team, encode: Encode | None
    ) -> None:
        with warnings.catch_warnings(action="ignore"):  # Read-only shared memory; we never write.
            self._images = torch.from_numpy(images)
        if _fits_gpu(images.nbytes, device):
            self._images = self._images.to(device)
        self._device, self._team, self._encode = device, team, encode
        self._rows = self._images[:0] if encode else self._images
        self._ready = len(self._rows)

    def with_synthetic(self, synthetic: Synthetic, on_progress: Callable[[float], None]) -> Tensor:
        """Replaces the last fold's synthetic rows. Every worker must have the same random state."""
        real = len(self._images)
        total = real + len(synthetic.parent)
        starts = [*range(self._ready, real, _ROWS_AT_ONCE), *range(real, total, _ROWS_AT_ONCE)]
        for done, start in enumerate(starts, start=1):
            if start < real:
                block = self._images[start : start + _ROWS_AT_ONCE].to(self._device)
            else:
                columns = (column[start - real :][:_ROWS_AT_ONCE] for column in synthetic)
                block = _make(self._images, Synthetic(*columns), self._device)
            if self._encode:
                mine = self._team.share(torch.arange(len(block), device=block.device))
                block = self._team.gather(apply_in_batches(self._encode, block, mine), len(block))
            if len(self._rows) < total:
                grown = _room_for(total, block)
                if self._ready:
                    grown[:real] = self._rows[:real]
                self._rows = grown
            self._rows[start : start + len(block)] = block
            on_progress(done / len(starts))
        self._ready = real
        return self._rows[:total]


def _fits_gpu(size: int, device: torch.device) -> bool:
    return device.type == "cuda" and size <= _SHARE_OF_FREE_GPU * torch.cuda.mem_get_info(device)[0]


def _room_for(rows: int, block: Tensor) -> Tensor:
    shape = rows, *block.shape[1:]
    if _fits_gpu(rows * block[0].nbytes, block.device):
        return block.new_empty(shape)
    return torch.from_numpy(arrays.empty(shape, block[0].cpu().numpy().dtype))


def _make(images: Tensor, synthetic: Synthetic, device: torch.device) -> Tensor:
    parent, partner, share, augmented = synthetic
    weight = torch.as_tensor(share, dtype=torch.float32, device=device).view(-1, 1, 1, 1)
    made = torch.lerp(
        to_input(images[parent].to(device)), to_input(images[partner].to(device)), weight
    )
    if augmented.any():
        made[augmented] = augment(made[augmented])
    return (made[:, 0] * 255).round().to(torch.uint8)

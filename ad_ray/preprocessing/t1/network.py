"""deepbet's brain extraction network (Fisch et al. 2024), a 3D LinkNet, from its published weights.

The deepbet package is not used: it needs `torch.jit.load`, which torch 2.16 lacks, and two
libraries under the LGPL.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ad_ray.preprocessing.t1.template import ASSETS


class BrainNetwork:
    """Maps a volume whose sides are multiples of 32 to each voxel's log-odds of being brain."""

    def __init__(self, name: str, device: str) -> None:
        self._device = device
        with np.load(ASSETS / f"deepbet-{name}.npz") as stored:
            self._weights = {
                key: torch.from_numpy(stored[key]).float().to(device) for key in stored
            }

    @torch.inference_mode()
    def __call__(self, voxels: np.ndarray) -> np.ndarray:
        x = torch.from_numpy(voxels).to(self._device)[None, None]
        x = functional.max_pool3d(self._layer("init.0", x, stride=2).relu_(), 3, 2, 1)
        x = x.contiguous(memory_format=torch.channels_last_3d)
        skips = []
        for level in range(4):
            skips.append(x)
            x = self._block(f"down{level}.block1", x, stride=2 if level else 1)
            x = self._block(f"down{level}.block2", x, stride=1)
        for level in range(4):
            x = self._layer(f"up{level}.conv1.0", x).relu_()
            x = self._layer(f"up{level}.tp_conv.0", x, 2 if level < 3 else 1, transposed=True)
            x = self._layer(f"up{level}.conv2.0", x.relu_()).relu_().add_(skips.pop())
        x = self._layer("tp_conv1.0", x, stride=2, transposed=True).relu_()
        x = self._layer("conv.0", x).relu_()
        return self._log_odds(x).cpu().numpy()

    def _block(self, name: str, x: Tensor, stride: int) -> Tensor:
        y = self._layer(f"{name}.double_conv.0", x, stride).relu_()
        y = self._layer(f"{name}.double_conv.3", y)
        return y.add_(self._layer(f"{name}.downsample.0", x, stride) if stride > 1 else x).relu_()

    def _layer(self, name: str, x: Tensor, stride: int = 1, transposed: bool = False) -> Tensor:
        """A convolution and an instance norm, which would cancel any bias."""
        weight = self._weights[f"{name}.weight"]
        padding = weight.shape[-1] // 2
        if transposed:
            x = functional.conv_transpose3d(x, weight, None, stride, padding, stride - 1)
        else:
            x = functional.conv3d(x, weight, None, stride, padding)
        # The same for one volume, and unlike instance_norm it keeps the channels last.
        return functional.batch_norm(x, None, None, training=True)

    def _log_odds(self, x: Tensor) -> Tensor:
        """The last layer doubles the size, so each voxel's features give eight voxels' odds."""
        weight, bias = self._weights["tp_conv2.weight"], self._weights["tp_conv2.bias"]
        odds = x[0].permute(1, 2, 3, 0) @ (weight[:, 1] - weight[:, 0]).flatten(1)
        odds = odds.add_(bias[1] - bias[0]).unflatten(-1, (2, 2, 2))
        return odds.permute(0, 3, 1, 4, 2, 5).reshape([2 * side for side in x.shape[2:]])


load_network = cache(BrainNetwork)

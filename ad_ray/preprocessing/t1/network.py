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

_SLAB = 16  # Planes.


class BrainNetwork:
    """Maps a volume whose sides are multiples of 32 to whether each voxel is brain."""

    def __init__(self, name: str, device: str) -> None:
        self._device = device
        if device != "cpu":  # TF32, a GPU's default for convolutions, keeps only three digits.
            torch.backends.cudnn.allow_tf32 = False
        with np.load(ASSETS / f"deepbet-{name}.npz") as stored:
            self._weights = {
                key: torch.from_numpy(stored[key]).float().to(device) for key in stored
            }

    @torch.inference_mode()
    def __call__(self, voxels: np.ndarray) -> np.ndarray:
        x = self._stem(torch.from_numpy(voxels).to(self._device))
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
        return (self._log_odds(x) > 0).permute(0, 3, 1, 4, 2, 5).reshape(voxels.shape).cpu().numpy()

    def _stem(self, volume: Tensor) -> Tensor:
        """A convolution, an instance norm, a ReLU and a max pool, to a quarter of the size.

        Norm and ReLU keep the order of values, so they can come last. The convolution's output,
        the network's largest, is then pooled a slab at a time and never held whole.
        """
        x = functional.pad(volume, [3] * 6)[None, ..., None].permute(0, 4, 1, 2, 3)
        pooled, moments = [], []
        for slab in x.unfold(2, _SLAB + 6, _SLAB).movedim(-1, 3).unbind(2):
            y = functional.conv3d(slab, self._weights["init.0.weight"], stride=2)
            y = y.contiguous(memory_format=torch.channels_last_3d)
            pooled.append(functional.max_pool3d(y, (1, 3, 3), (1, 2, 2), (0, 1, 1)))
            rows = y.movedim(1, -1).flatten(0, 3)
            moments.append(torch.stack([rows.mean(0), rows.square_().mean(0)]))
        mean, square = torch.stack(moments).mean(0)
        x = functional.max_pool3d(torch.cat(pooled, 2), (3, 1, 1), (2, 1, 1), (1, 0, 0))
        return functional.batch_norm(x, mean, square - mean**2).relu_()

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
        elif x.is_cpu and torch.backends.mkldnn.is_available():
            # For one small volume, conv3d would choose code that is several times slower.
            x = torch.mkldnn_convolution(x, weight, None, [padding] * 3, [stride] * 3, [1] * 3, 1)
        else:
            x = functional.conv3d(x, weight, None, stride, padding)
        # The same for one volume, and unlike instance_norm it keeps the channels last.
        return functional.batch_norm(x, None, None, training=True)

    def _log_odds(self, x: Tensor) -> Tensor:
        """The last layer doubles the size, so each voxel's features give eight voxels' odds."""
        weight, bias = self._weights["tp_conv2.weight"], self._weights["tp_conv2.bias"]
        odds = x[0].permute(1, 2, 3, 0) @ (weight[:, 1] - weight[:, 0]).flatten(1)
        return odds.add_(bias[1] - bias[0]).unflatten(-1, (2, 2, 2))


load_network = cache(BrainNetwork)

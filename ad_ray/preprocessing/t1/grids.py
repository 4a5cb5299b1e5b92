"""Volumes that know their place in space, and resampling between their grids."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn import functional

type Shape = tuple[int, ...]

_BLOCK_VOXELS = 2**17  # Resampled at once, so that their coordinates stay in the CPU's cache.


@dataclass(frozen=True)
class Volume:
    """float32 voxels, and the 4×4 from their indices to millimetres."""

    voxels: np.ndarray
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def resample(self, affine: np.ndarray, shape: Shape) -> "Volume":
        """Interpolate linearly onto another grid. Beyond this one's edges, values fall to zero."""
        matrix = torch.from_numpy((self._to_unit_cube() @ affine)[2::-1].astype(np.float32))
        i, j, k = (torch.arange(side)[:, None] * matrix[:, a] for a, side in enumerate(shape))
        plane = j[:, None] + k + matrix[:, 3]
        source = torch.from_numpy(self.voxels)[None, None]
        result = torch.empty(shape)
        planes = max(1, _BLOCK_VOXELS // (shape[1] * shape[2]))
        for start in range(0, shape[0], planes):
            points = i[start : start + planes, None, None] + plane
            block = functional.grid_sample(source, points[None], align_corners=False)
            result[start : start + planes] = block[0, 0]
        return Volume(result.numpy(), affine)

    def pooled(self, factors: Shape) -> "Volume":
        """Average blocks of this many voxels along each axis."""
        voxels = functional.avg_pool3d(torch.from_numpy(self.voxels)[None], factors)[0].numpy()
        return Volume(voxels, self.affine @ scaling(factors, (np.array(factors) - 1) / 2))

    def _to_unit_cube(self) -> np.ndarray:
        shape = np.array(self.voxels.shape)
        return scaling(2 / shape, 1 / shape - 1) @ np.linalg.inv(self.affine)


def scaling(steps: ArrayLike, origin: ArrayLike = 0) -> np.ndarray:
    """Return the 4×4 that multiplies each coordinate by its step, and then adds the origin."""
    affine = np.diag([*np.broadcast_to(steps, 3), 1.0])
    affine[:3, 3] = origin
    return affine


def box_grid(low: ArrayLike, high: ArrayLike, shape: Shape) -> np.ndarray:
    """Return the affine of a grid that fills the box between two corners."""
    steps = np.subtract(high, low) / shape
    return scaling(steps, low + steps / 2)


def transform(affine: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Apply a 4×4 to points of shape (3, count)."""
    return affine[:3, :3] @ np.asarray(points) + affine[:3, 3:]


def corners(shape: Shape) -> np.ndarray:
    """Return the indices of a grid's eight corners, as (3, 8)."""
    return np.array(list(product(*((0, side - 1) for side in shape)))).T

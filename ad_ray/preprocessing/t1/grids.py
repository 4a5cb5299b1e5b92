"""Volumes that know their place in space, and resampling between their grids."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, ndimage

type Shape = tuple[int, ...]


@dataclass(frozen=True)
class Volume:
    """float32 or uint8 voxels, and the 4×4 from their indices to millimetres."""

    voxels: np.ndarray
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def depth(self, points: np.ndarray) -> np.ndarray:
        """Return how many mm inside the grid each of (3, count) points is. Outside is negative."""
        half = np.array(self.voxels.shape)[:, None] / 2
        indices = transform(np.linalg.inv(self.affine), points)
        return ((half - np.abs(indices + 0.5 - half)) * self.spacing[:, None]).min(axis=0)

    def resample(self, affine: np.ndarray, shape: Shape, cubic: bool = False) -> "Volume":
        """Interpolate onto another grid. Beyond this one's edges, values fall to zero.

        It warps within each plane, and then across the planes. OpenCV does those two passes about
        ten times faster than SciPy or torch does one in three dimensions.
        """
        matrix = (np.linalg.inv(self.affine) @ affine)[:3]
        first = int(np.argmax(np.abs(matrix[:, 0]) * self.spacing))
        planes = np.moveaxis(self.voxels, first, 0)
        across, within = matrix[first], np.delete(matrix, first, 0)
        # From the output's row and column, and a plane's number, to a place in that plane.
        slope = within[:, 0] / across[0]
        within = within - np.outer(slope, across)
        warped = np.empty((len(planes), *shape[1:]), planes.dtype)
        for number, plane in enumerate(planes):
            _warp(plane, within[:, 1:3], within[:, 3] + slope * number, warped[number], cubic)
        result = np.empty(shape, planes.dtype)
        steps = np.array([across[[0, 2]], [0, 1]])
        for row in range(shape[1]):
            _warp(warped[:, row], steps, [across[3] + across[1] * row, 0], result[:, row], cubic)
        return Volume(result, affine)

    def pooled(self, factors: Shape) -> "Volume":
        """Average blocks of this many voxels along each axis."""
        voxels = self.voxels
        for axis, factor in enumerate(factors):
            planes = np.moveaxis(voxels, axis, 0)
            whole = len(planes) // factor * factor
            parts = (planes[start:whole:factor] for start in range(factor))
            voxels = np.moveaxis(sum(parts, np.zeros(1, np.float32)), 0, axis)
        voxels = np.ascontiguousarray(voxels / np.prod(factors, dtype=np.float32))
        return Volume(voxels, self.affine @ scaling(factors, (np.array(factors) - 1) / 2))

    def blurred(self, sigma_mm: float) -> "Volume":
        """Apply a Gaussian blur, as three matrix products, which is quicker than filtering."""
        voxels = self.voxels
        for side, step in zip(self.voxels.shape, self.spacing, strict=True):
            identity = np.eye(side, dtype=np.float32)
            weights = ndimage.gaussian_filter1d(identity, sigma_mm / step, mode="constant")
            voxels = np.tensordot(voxels, weights, (0, 0))
        return Volume(voxels, self.affine)


def scaling(steps: ArrayLike, origin: ArrayLike = 0) -> np.ndarray:
    """Return the 4×4 that multiplies each coordinate by its step, and then adds the origin."""
    affine = np.diag([*np.broadcast_to(steps, 3), 1.0])
    affine[:3, 3] = origin
    return affine


def box_grid(low: np.ndarray, high: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the affine of a grid that fills the box between two corners."""
    steps = (high - low) / shape
    return scaling(steps, low + steps / 2)


def transform(affine: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Apply a 4×4 to points of shape (3, count)."""
    return affine[:3, :3] @ np.asarray(points) + affine[:3, 3:]


def rotation_of(affine: np.ndarray) -> np.ndarray:
    """Return the 4×4 rotation that is closest to an affine."""
    left, _, right = np.linalg.svd(affine[:3, :3])
    return linalg.block_diag(left @ right, 1)


def degrees_of(affine: np.ndarray) -> float:
    """Return the angle by which an affine turns."""
    return np.degrees(np.arccos(np.clip(np.trace(rotation_of(affine)) / 2 - 1, -1, 1)))


def _warp(
    image: np.ndarray, steps: np.ndarray, origin: ArrayLike, result: np.ndarray, cubic: bool
) -> None:
    """Set result[index] to image[steps @ index + origin]. OpenCV counts columns first."""
    matrix = np.column_stack([steps[:, ::-1], origin])[::-1]
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR)
    cv2.warpAffine(image, matrix, result.shape[::-1], result, flags)

"""Find the brain: roughly in the whole head, and then exactly in an upright box around it."""

import numpy as np
from scipy import ndimage

from ad_ray.preprocessing.t1.grids import Volume, box_grid, transform
from ad_ray.preprocessing.t1.head import Head
from ad_ray.preprocessing.t1.network import load_network

_COARSE_SHAPE = 128, 128, 128
_LEAST_SIDE_MM = 220
_FINE_SHAPE = 192, 192, 192  # As exact as the 256 that it was trained at. At 160 it keeps fat.
# The template's brain and a tenth more on each side, as the network was trained.
_FINE_GRID = box_grid(np.array([-87, -125, -87]), np.array([87, 91, 98]), _FINE_SHAPE)


def strip_roughly(head: Head, turn: np.ndarray, device: str) -> tuple[Volume, np.ndarray]:
    """Return the head at about 2 mm, on a grid with this rotation, and the mask of its brain."""
    points = transform(turn.T, head.points)
    low, high = points.min(axis=1), points.max(axis=1)
    centre, half = (low + high) / 2, np.maximum(1.1 * (high - low), _LEAST_SIDE_MM) / 2
    grid = turn @ box_grid(centre - half, centre + half, _COARSE_SHAPE)
    coarse = head.volume.resample(grid, _COARSE_SHAPE)
    return coarse, _largest_piece(load_network("coarse", device)(_normalised(coarse.voxels)))


def strip(head: Head, from_template: np.ndarray, device: str) -> tuple[Volume, np.ndarray]:
    """Return the head at about 1 mm, upright, and the mask of its brain."""
    upright = head.volume.resample(from_template @ _FINE_GRID, _FINE_SHAPE)
    mask = load_network("fine", device)(_normalised(upright.voxels))
    mask = _largest_piece(mask & (upright.voxels > 0))  # What is already stripped stays so.
    return upright, ~_largest_piece(~mask)  # Without holes.


def _normalised(voxels: np.ndarray) -> np.ndarray:
    """The grey levels that the networks were trained on."""
    low, high = np.percentile(voxels[::3, ::3, ::3], [0.5, 99.5]).astype(np.float32)
    voxels = voxels.clip(low, high)
    voxels -= voxels.mean()
    voxels *= 0.226 / max(voxels.std(), 1e-6)
    voxels += 0.449
    return voxels


def _largest_piece(mask: np.ndarray) -> np.ndarray:
    pieces, count = ndimage.label(mask)
    return mask if count < 2 else pieces == np.bincount(pieces[mask]).argmax()

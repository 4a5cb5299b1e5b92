"""Affine registration of a stripped brain to the template, by Gauss–Newton least squares."""

from functools import cache

import numpy as np
from scipy import ndimage

from ad_ray.preprocessing.t1.grids import Volume, scaling, transform
from ad_ray.preprocessing.t1.template import AFFINE, load_template

_POINTS = {6.0: 4_000, 3.0: 10_000, 1.5: 30_000}  # For each blur, in mm.
_MAX_STEPS = 30
_SETTLED_MM = 0.02
_MAX_STEP_MM = 10


def register_roughly(brain: Volume) -> np.ndarray:
    """Return the 4×4 from the template's millimetres to the scan's, with no guess to start from."""
    points, values = _template_samples(6.0)
    start = scaling(1, _centre(brain) - np.average(points[:3], axis=1, weights=values))
    return _fit(brain, _fit(brain, start, 6.0), 3.0)


def register(brain: Volume, start: np.ndarray) -> np.ndarray:
    """Refine a 4×4 from the template's millimetres to the scan's."""
    return _fit(brain, _fit(brain, start, 3.0), 1.5)


def _centre(volume: Volume) -> np.ndarray:
    return transform(volume.affine, np.c_[list(ndimage.center_of_mass(volume.voxels))])[:, 0]


def _blurred(volume: Volume, blur: float) -> np.ndarray:
    return ndimage.gaussian_filter(
        volume.voxels, blur / volume.spacing, mode="constant", truncate=3
    )


@cache
def _template_samples(blur: float) -> tuple[np.ndarray, np.ndarray]:
    """Points in and around the template's brain, as (4, count), and its blurred values there."""
    template = load_template()
    coarse = Volume(template.voxels.copy(), AFFINE).pooled((2, 2, 2))
    inside = np.array(np.nonzero(template.region[:-1:2, :-1:2, :-1:2]))
    chosen = inside[:, np.linspace(0, inside.shape[1] - 1, _POINTS[blur]).astype(int)]
    points = np.vstack([transform(coarse.affine, chosen), np.ones(chosen.shape[1])])
    return points, _blurred(coarse, blur)[*chosen].astype(float)


def _fit(brain: Volume, start: np.ndarray, blur: float) -> np.ndarray:
    """Twelve parameters and a gain, which bring the brain's values closest to the template's."""
    points, target = _template_samples(blur)
    blurred = _blurred(brain, blur)
    to_indices = np.linalg.inv(brain.affine) @ start
    for _ in range(_MAX_STEPS):
        values, slopes = _values_and_slopes(blurred, to_indices[:3] @ points)
        if not values.any():
            break
        gain = values @ target / (values @ values)
        jacobian = np.vstack(
            [(gain * slopes[:, None] * points).reshape(12, -1), values / values.max()]
        )
        step = np.linalg.lstsq(jacobian @ jacobian.T, jacobian @ (target - gain * values))[0]
        step = step[:12].reshape(3, 4)
        moved = np.abs(brain.affine[:3, :3] @ step @ points).max()
        to_indices[:3] += step * _MAX_STEP_MM / max(moved, _MAX_STEP_MM)
        if moved < _SETTLED_MM * blur:
            break
    return brain.affine @ to_indices


def _values_and_slopes(voxels: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Linear interpolation at (3, count) indices, and its derivative along each axis."""
    indices = indices.clip(0, np.c_[list(voxels.shape)] - 1.001)
    low = indices.astype(np.intp)
    x, y, z = (indices - low).astype(np.float32)
    offsets = np.ravel_multi_index(tuple(np.indices((2, 2, 2))), voxels.shape)
    cube = voxels.take(np.ravel_multi_index(tuple(low), voxels.shape) + offsets[..., None])

    def between(pair: np.ndarray, share: np.ndarray) -> np.ndarray:
        return pair[0] + share * (pair[1] - pair[0])

    square = between(cube, x)
    line = between(square, y)
    slopes = [
        between(between(cube[1] - cube[0], y), z),
        between(square[1] - square[0], z),
        line[1] - line[0],
    ]
    return between(line, z).astype(float), np.array(slopes)

"""Affine registration of a stripped brain to the template, by Gauss–Newton least squares.

Each function returns the 4×4 from the template's millimetres to the scan's. `field` is the scan,
whose edges tell where nothing was measured: otherwise a cut-off brain would be stretched to fit.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import linalg, ndimage
from scipy.spatial.transform import Rotation

from ad_ray.preprocessing.t1.grids import Volume, scaling, transform
from ad_ray.preprocessing.t1.template import AFFINE, load_template

_POINTS = {6.0: 4_000, 3.0: 10_000, 1.5: 30_000}  # For each blur, in mm.
_USUAL_SIZE = 0.92  # The template is larger than most brains.
_LEVELS = 0.35, 1.05  # Clipped to these, large ventricles and bright fat pull less.
_GOOD_MISFIT = 0.11
_MAX_STEPS, _TRIAL_STEPS = 40, 8
_MAX_STEP_MM = 10
_SETTLED = 0.02  # A step of this share of the blur is the last.


class _Fit(NamedTuple):
    misfit: float  # The share of the template's variance that is left unexplained.
    from_template: np.ndarray


def register_roughly(brain: Volume, field: Volume, turn: np.ndarray) -> np.ndarray:
    """Register a stripped brain, knowing only a guess at its rotation."""
    if not brain.voxels.any():
        return turn
    points, values = _template_samples(6.0)
    to_centre = scaling(1, -np.average(points[:3], axis=1, weights=values))
    centre = transform(brain.affine, np.array(ndimage.center_of_mass(brain.voxels))[:, None])[:, 0]
    blurred = brain.blurred(6.0)

    def fit_from(rotation: np.ndarray, steps: int) -> _Fit:
        start = scaling(_USUAL_SIZE, centre) @ rotation @ to_centre
        return _fit(blurred, field, start, 6.0, steps)

    best = fit_from(turn, _MAX_STEPS)
    if best.misfit > _GOOD_MISFIT:
        # Analyze files have no orientation and some headers a wrong one: try every quarter turn.
        turns = [linalg.block_diag(one, 1) for one in Rotation.create_group("O").as_matrix()]
        best = min(
            best, *(fit_from(turn @ one, _TRIAL_STEPS) for one in turns), key=lambda fit: fit.misfit
        )
    return _fit(brain.blurred(3.0), field, best.from_template, 3.0).from_template


def register(head: Volume, mask: np.ndarray, field: Volume, start: np.ndarray) -> np.ndarray:
    """Refine a rough registration. The head is at about 1 mm, with white matter at 1."""
    brain = Volume(head.voxels.clip(*_LEVELS) * mask, head.affine).pooled((2, 2, 2))
    for blur in (3.0, 1.5):
        start = _fit(brain.blurred(blur), field, start, blur).from_template
    return start


@cache
def _template_samples(blur: float) -> tuple[np.ndarray, np.ndarray]:
    """Points in and around the template's brain, as (4, count), and its blurred values there."""
    template = load_template()
    coarse = Volume(template.voxels, AFFINE).pooled((2, 2, 2))
    inside = np.array(np.nonzero(template.region[:-1:2, :-1:2, :-1:2]))
    chosen = inside[:, np.linspace(0, inside.shape[1] - 1, _POINTS[blur]).astype(int)]
    points = np.vstack([transform(coarse.affine, chosen), np.ones(chosen.shape[1])])
    return points, coarse.blurred(blur).voxels[*chosen].astype(float)


def _fit(
    blurred: Volume, field: Volume, start: np.ndarray, blur: float, steps: int = _MAX_STEPS
) -> _Fit:
    """Twelve parameters and a gain, which bring the brain's values closest to the template's."""
    points, target = _template_samples(blur)
    to_indices = np.linalg.inv(blurred.affine)
    from_template, misfit = start.copy(), 1.0
    for _ in range(steps):
        places = from_template[:3] @ points
        values, slopes = _values_and_slopes(blurred.voxels, transform(to_indices, places))
        weights = (field.depth(places) / blur).clip(0, 1)
        if not (energy := weights @ values**2):
            break
        gain = (weights * values) @ target / energy
        slopes = gain * to_indices[:3, :3].T @ slopes
        jacobian = np.vstack([(slopes[:, None] * points).reshape(12, -1), gain * values])
        residuals, weighted = target - gain * values, jacobian * weights
        misfit = np.average(residuals**2, weights=weights) / target.var()
        step = np.linalg.lstsq(weighted @ jacobian.T, weighted @ residuals)[0][:12].reshape(3, 4)
        moved = np.abs(step @ points).max()
        from_template[:3] += step * _MAX_STEP_MM / max(moved, _MAX_STEP_MM)
        if moved < _SETTLED * blur:
            break
    return _Fit(misfit, from_template)


def _values_and_slopes(voxels: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Linear interpolation at (3, count) indices, and its derivative along each axis."""
    indices = indices.clip(0, np.array(voxels.shape)[:, None] - 1.001)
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

"""Quality control: measure a prepared scan, and say why it cannot be used.

No single measure catches every failure. docs/raw-scans.md explains each, and its limit.
"""

from functools import cache

import numpy as np
from scipy import ndimage

from ad_ray.preprocessing.t1.grids import Volume, degrees_of, transform
from ad_ray.preprocessing.t1.intensity import brain_of
from ad_ray.preprocessing.t1.template import AFFINE, load_template

_STRIDE = 2  # Every other voxel is enough for these measures.
_EVERY = (slice(None, None, _STRIDE),) * 3
_GRID = AFFINE @ np.diag([_STRIDE] * 3 + [1])
_BLUR_MM = 2.0  # So that sharp scans and thick slices score alike.
_VENTRICLE_BOX = (slice(32, 67), slice(36, 86), slice(33, 58))
_VENTRICLE_GROWTH_MM = 12
_SLICED_LEVELS = np.s_[:, :, 30:53]  # Where the papers' slices lie.
_FLAT_DEGREES = 6
_NORMALS_TRIED = 400


def measure(voxels: np.ndarray, field: Volume, from_template: np.ndarray) -> dict[str, float]:
    """Return the columns of quality.csv. `field` is the scan that `voxels` were taken from."""
    expected, inside, compared = _reference()
    own = brain_of(voxels[_EVERY])
    seen = inside.copy()
    seen[inside] = field.depth(transform(from_template @ _GRID, np.nonzero(inside))) >= 0
    blurred = Volume(voxels[_EVERY].astype(np.float32), _GRID).blurred(_BLUR_MM).voxels
    scales = np.linalg.svd(from_template[:3, :3], compute_uv=False)
    measures = {
        "template_correlation": _correlation(blurred[compared & seen], expected[compared & seen]),
        "template_overlap": 2 * (seen & own).sum() / max(1, seen.sum() + own.sum()),
        "brain_ml": own.sum() * _STRIDE**3 * scales.prod() / 1000,
        "cut_off_share": 1 - seen.sum() / inside.sum(),
        "cut_off_slices_share": 1 - seen[_SLICED_LEVELS].sum() / inside[_SLICED_LEVELS].sum(),
        "flat_side_cm2": _flat_side_mm2(own, field, from_template) / 100,
        "stretch": scales[0] / max(scales[2], 1e-3),
        "turn_degrees": degrees_of(from_template),
        "voxel_mm": field.spacing.max(),
    }
    return {name: round(float(value), 3) for name, value in measures.items()}


def judge(measures: dict[str, float]) -> tuple[float, str]:
    """Return a score, of which lower is worse, and the reason for a refusal or ""."""
    refusal = _refusal(**measures)
    return round(measures["template_correlation"] - 2 * bool(refusal), 3), refusal


def _refusal(
    *,
    template_correlation: float,
    template_overlap: float,
    brain_ml: float,
    cut_off_share: float,
    cut_off_slices_share: float,
    flat_side_cm2: float,
    stretch: float,
    voxel_mm: float,
    **_: float,
) -> str:
    """One fault upsets several measures, so the surest signs of a cause come first."""
    is_brain = template_correlation >= 0.25
    if voxel_mm > 6:
        return f"its slices are {voxel_mm:.1f} mm apart, and at most 6 mm can be used"
    if (cut_off_share > 0.03 or cut_off_slices_share > 0.015) and (is_brain or cut_off_share > 0.3):
        return (
            f"the brain is cut off: about {max(cut_off_share, 0.01):.0%} of it lies outside the "
            "scan. Give a scan of the whole brain"
        )
    if not is_brain:
        return "it does not look like a T1 scan of a brain, since it does not match the template"
    if flat_side_cm2 > 20:
        return (
            "the brain is cut off, or stripping removed part of it: one side is flat. "
            "Give the original scan of the whole head"
        )
    if template_correlation < 0.38 or stretch > 1.5:
        return (
            "registration failed: the brain matches the template too poorly. "
            "Look for movement, artefacts or a large lesion"
        )
    if template_overlap < 0.91:
        return "skull stripping failed: what was found does not have the shape of a brain"
    if not 700 <= brain_ml <= 2400:
        return (
            f"the brain measures {brain_ml:,.0f} ml, which no adult's does. "
            "Check the voxel size in the header"
        )
    return ""


@cache
def _reference() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The blurred template, its brain, and the part of that which is compared with a scan's.

    That part avoids the ventricles, or the patients with the largest would be refused.
    """
    voxels, inside = load_template().voxels[_EVERY], load_template().brain[_EVERY]
    ventricles = np.zeros_like(inside)
    ventricles[_VENTRICLE_BOX] = voxels[_VENTRICLE_BOX] < 90
    near = ndimage.distance_transform_edt(~ventricles, _STRIDE) <= _VENTRICLE_GROWTH_MM
    compared = ndimage.binary_erosion(inside) & ~near
    return Volume(voxels, _GRID).blurred(_BLUR_MM).voxels, inside, compared


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    varies = len(first) > 1 and np.ptp(first) > 0 and np.ptp(second) > 0
    return np.corrcoef(first, second)[0, 1] if varies else 0


def _flat_side_mm2(mask: np.ndarray, field: Volume, from_template: np.ndarray) -> float:
    """The most of the mask's surface that faces one way, away from the scan's edges.

    It shows a cut that was later padded with zeros, which hides it from the other measures.
    """
    smooth = Volume(mask.astype(np.float32), _GRID).blurred(3).voxels
    places = np.array(np.nonzero((smooth > 0.25) & (smooth < 0.75)))
    places = places[:, field.depth(transform(from_template @ _GRID, places)) > _STRIDE]
    slopes = np.array([slope[*places] for slope in np.gradient(smooth, _STRIDE)])
    steepness = np.linalg.norm(slopes, axis=0)
    normals = slopes / steepness.clip(1e-6)
    tried = normals[:, :: 1 + len(steepness) // _NORMALS_TRIED]
    alike = tried.T @ normals > np.cos(np.radians(_FLAT_DEGREES))
    # The slope, summed over the layer in which the mask falls by a half, is half of the area.
    return 2 * _STRIDE**3 * (alike @ steepness).max(initial=0)

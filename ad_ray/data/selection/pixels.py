"""What a volume's voxels say that it is, where no header or name does."""

import numpy as np
from scipy import ndimage

from ad_ray.data.scans import VolumeScan
from ad_ray.data.selection.kinds import Kind

VERSION = 1  # Part of the key of cached verdicts: raise it when a rule changes.
_SAMPLE_MM, _MOST_SIDE = 2, 128
_FEWEST_VOXELS = 1000
# Each limit lies between what T1 scans and the other kind give: see jobs/benchmarks/selection.py.
_EQUAL_NEIGHBOURS = {1: 0.55, 3: 0.33}  # By distance, since enlarging a scan also repeats voxels.
_SATURATED = 0.25
_DARK_WHITE_MATTER, _BRIGHT_WHITE_MATTER = 0.3, 0.6
_BRIGHT_FLUID = 0.5
_LEAST_INTERIOR_ML = 100
_CRANIUM_MM = 80  # From the top of the head. Lower down are fat and muscle.


def kind_in_voxels(scan: VolumeScan) -> Kind:
    """Tell masks, tissue maps, T1 and other contrasts apart, or return UNKNOWN if in doubt."""
    sizes = np.linalg.norm(scan.affine[:3, :3], axis=0)
    if not (sizes > 1e-3).all() or not np.isfinite(scan.affine).all():
        return Kind.UNKNOWN
    fewest = np.ceil(np.array(scan.voxels.shape) / _MOST_SIDE)
    strides = np.maximum(fewest, np.rint(_SAMPLE_MM / sizes)).astype(int)
    sample = scan.voxels[:: strides[0], :: strides[1], :: strides[2]]
    sample = sample - sample.min()
    if (values := sample[sample > 0]).size < _FEWEST_VOXELS:
        return Kind.MASK if values.size and not np.ptp(values) else Kind.UNKNOWN
    if all(_equal_share(sample, gap) > share for gap, share in _EQUAL_NEIGHBOURS.items()):
        return Kind.MASK
    if np.mean(values > 0.97 * np.percentile(values, 99.9)) > _SATURATED:
        return Kind.TISSUE_MAP
    return _contrast(sample, scan.affine[:3, :3] * strides)


def _equal_share(sample: np.ndarray, gap: int) -> float:
    """How many voxels equal the one `gap` further on, along the axis where fewest do."""
    shares = []
    for axis in range(3):
        along = np.moveaxis(sample, axis, 0)
        both = (along[gap:] > 0) & (along[:-gap] > 0)
        shares.append(((along[gap:] == along[:-gap]) & both).sum() / max(1, both.sum()))
    return min(shares)


def _contrast(sample: np.ndarray, axes: np.ndarray) -> Kind:
    """White matter is the smoothest tissue, and only T1 shows it brighter than its surroundings."""

    def blur(values: np.ndarray, mm: float) -> np.ndarray:
        sigma = mm / np.linalg.norm(axes, axis=0)
        return ndimage.gaussian_filter(
            values, sigma, output=np.float32, mode="nearest", truncate=2.5
        )

    signal = sample[sample > 0]
    bright = np.percentile(signal, 98)
    del signal
    head = sample > 0.15 * bright
    depth = blur(head.astype(np.float32), 12)
    grid = np.ix_(*(np.arange(side, dtype=np.float32) for side in sample.shape))
    height = grid[0] * axes[2, 0] + grid[1] * axes[2, 1] + grid[2] * axes[2, 2]
    top = height[depth > 0.5 * depth.max()].max()
    interior = head & (depth > 0.85 * depth.max()) & (height > top - _CRANIUM_MM)
    del depth, height
    if interior.sum() * abs(np.linalg.det(axes)) < 1000 * _LEAST_INTERIOR_ML:
        return Kind.UNKNOWN

    dark, usual, bright = np.percentile(sample[interior], [5, 50, 95])
    tissue = (sample > 0.55 * usual) & (sample < 1.6 * usual)  # Without fluid, dark or bright.
    around = blur(sample * tissue, 10) / np.maximum(blur(tissue.astype(np.float32), 10), 1e-3)
    relative = sample / np.maximum(around, 1e-3 * usual)  # Which takes out the bias field.
    if not (interior := interior & tissue).any():
        return Kind.UNKNOWN
    roughness = blur(np.abs(relative - blur(relative, 3)), 3)[interior]
    brighter = np.mean(relative[interior][roughness <= np.percentile(roughness, 20)] > 1)
    if brighter >= _BRIGHT_WHITE_MATTER:
        return Kind.T1
    if bright + dark - 2 * usual > _BRIGHT_FLUID * (bright - dark):
        return Kind.T2
    return Kind.OTHER_CONTRAST if brighter <= _DARK_WHITE_MATTER else Kind.UNKNOWN

"""The one chain for raw T1 scans. This file imports quickly; `pipeline.py` has the steps."""

import math

import numpy as np

from ad_ray.data.scans import VolumeScan
from ad_ray.preprocessing.t1 import intensity
from ad_ray.preprocessing.t1.prepared import PreparedScan
from ad_ray.preprocessing.t1.skull import is_stripped
from ad_ray.preprocessing.t1.template import AFFINE, SHAPE

__all__ = ["CHAIN_VERSION", "is_prepared", "is_stripped", "memory_needed", "prepare_t1"]

# In cache keys and bundles. Raise it when a prepared scan's voxels, slices or refusal change.
CHAIN_VERSION = 1

_FIXED_BYTES = 500 * 2**20  # The networks' features, and volumes on the template's grid.
_BYTES_A_VOXEL = 10  # Two float32 copies and two masks.


def prepare_t1(scan: VolumeScan, device: str = "cpu") -> PreparedScan:
    """Prepare a head or a stripped brain, leaving `scan` as it is. Safe to call from threads.

    Raises BadImageError only where no picture could be made. Quality control sets `refusal`.
    """
    from ad_ray.preprocessing.t1 import pipeline

    return pipeline.read_back(scan) if is_prepared(scan) else pipeline.prepare(scan, device)


def is_prepared(scan: VolumeScan) -> bool:
    """Tell whether this is a file that `ad-ray prepare` wrote, by its grid and its grey levels."""
    on_grid = scan.voxels.shape == SHAPE and np.allclose(scan.affine, AFFINE, atol=1e-3)
    return on_grid and intensity.is_grey(scan.voxels)


def memory_needed(shape: tuple[int, ...]) -> int:
    """Return the most bytes that `prepare_t1` uses at once for a scan of this shape."""
    return _FIXED_BYTES + _BYTES_A_VOXEL * math.prod(shape)

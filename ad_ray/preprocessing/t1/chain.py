"""The one chain for raw T1 scans: orient, strip, correct, register, and set the intensity."""

import math

import numpy as np

from ad_ray.data.scans import VolumeScan
from ad_ray.preprocessing.t1 import intensity, quality
from ad_ray.preprocessing.t1.bias_field import fit_bias_field
from ad_ray.preprocessing.t1.prepared import PreparedScan
from ad_ray.preprocessing.t1.skull import is_stripped
from ad_ray.preprocessing.t1.template import AFFINE, SHAPE, load_template

__all__ = ["CHAIN_VERSION", "is_prepared", "is_stripped", "memory_needed", "prepare_t1"]

# In cache keys and bundles. Raise it when a prepared scan's voxels, slices or refusal change.
CHAIN_VERSION = 1


def prepare_t1(scan: VolumeScan, device: str = "cpu") -> PreparedScan:
    """Prepare a head or a stripped brain, leaving `scan` as it is. Safe to call from threads.

    Raises BadImageError only where no picture could be made. Quality control sets `refusal`.
    """
    from ad_ray.preprocessing.t1 import registration, stripping
    from ad_ray.preprocessing.t1.grids import Volume
    from ad_ray.preprocessing.t1.head import orient

    if is_prepared(scan):
        grey = scan.voxels.astype(np.uint8, order="C")
        brain = intensity.brain_of(grey)
        measures = quality.measure(grey, brain, np.linalg.inv(AFFINE), SHAPE, np.eye(4))
        return PreparedScan(
            grey, brain, brain, AFFINE, np.eye(4), measures, *quality.judge(measures)
        )
    head = orient(scan)
    coarse, rough = stripping.strip_roughly(head, device)
    corrected = fit_bias_field(coarse.voxels, rough).corrected(coarse.voxels)
    from_template = registration.register_roughly(
        Volume(corrected * rough, coarse.affine), head.volume
    )
    upright, found = stripping.strip(head, from_template, device)
    corrected = fit_bias_field(upright.voxels, found).corrected(upright.voxels)
    stripped = Volume(corrected.clip(0.35, 1.05) * found, upright.affine).pooled((2, 2, 2))
    from_template = registration.register(stripped, head.volume, from_template)

    mask = Volume(found * np.uint8(255), upright.affine)
    placed = head.volume.resample(from_template @ AFFINE, SHAPE).voxels
    brain = (mask.resample(from_template @ AFFINE, SHAPE).voxels > 127) & load_template().region
    grey = intensity.to_grey(fit_bias_field(placed, brain).corrected(placed), brain)
    own = mask.resample(head.file_affine, scan.voxels.shape).voxels > 127
    measures = quality.measure(
        grey, brain, np.linalg.inv(head.volume.affine), head.volume.voxels.shape, from_template
    )
    to_template = np.linalg.inv(from_template) @ head.file_affine @ np.linalg.inv(scan.affine)
    return PreparedScan(
        grey, brain, own, scan.affine, to_template, measures, *quality.judge(measures)
    )


def is_prepared(scan: VolumeScan) -> bool:
    """Tell whether this is a file that `ad-ray prepare` wrote, by its grid and its grey levels."""
    on_grid = scan.voxels.shape == SHAPE and np.allclose(scan.affine, AFFINE, atol=1e-3)
    return on_grid and intensity.is_grey(scan.voxels)


def memory_needed(shape: tuple[int, ...]) -> int:
    """Return the most bytes that `prepare_t1` uses at once for a scan of this shape."""
    return 600 * 2**20 + 10 * math.prod(shape)

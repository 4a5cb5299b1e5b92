"""The one chain for raw T1 scans: orient, strip, correct, register, and set the intensity."""

import math

import numpy as np

from ad_ray.data.scans import MIN_PLANES, VolumeScan
from ad_ray.errors import BadImageError
from ad_ray.preprocessing.t1 import intensity, quality
from ad_ray.preprocessing.t1.bias_field import fit_bias_field
from ad_ray.preprocessing.t1.prepared import PreparedScan
from ad_ray.preprocessing.t1.template import AFFINE, SHAPE, load_template

# In cache keys and bundles. Raise it when a prepared scan's voxels, slices or refusal change.
CHAIN_VERSION = 1


def prepare_t1(scan: VolumeScan, device: str = "cpu") -> PreparedScan:
    """Prepare a head or a stripped brain, leaving `scan` as it is. Safe to call from threads.

    Raises BadImageError only where no picture could be made. Quality control sets `refusal`.
    """
    from ad_ray.preprocessing.t1 import registration, stripping
    from ad_ray.preprocessing.t1.grids import Volume, transform

    if min(scan.voxels.shape) < MIN_PLANES:
        raise BadImageError(f"the volume is under {MIN_PLANES} voxels thick")
    voxels = np.nan_to_num(np.array(scan.voxels, np.float32, order="C"), False, 0, 0, 0)
    survey = voxels[::3, ::3, ::3]
    voxels -= np.percentile(survey, 2)
    if not (survey > 0).any():
        raise BadImageError("the image is blank")
    voxels /= np.percentile(survey[survey > 0], 98)
    head = Volume(voxels, scan.affine)
    tissue = transform(scan.affine, 3 * np.array(np.nonzero(survey > 0.15)))

    coarse, rough = stripping.strip_roughly(head, tissue, device)
    rough = rough if rough.any() else coarse.voxels > 0
    corrected = fit_bias_field(coarse.voxels, rough).corrected(coarse.voxels)
    from_template = registration.register_roughly(Volume(corrected * rough, coarse.affine))
    upright, mask = stripping.strip(head, from_template, device)
    corrected = fit_bias_field(upright.voxels, mask.voxels > 0).corrected(upright.voxels)
    stripped = Volume(corrected * mask.voxels, upright.affine).pooled((2, 2, 2))
    from_template = registration.register(stripped, from_template)

    placed = head.resample(from_template @ AFFINE, SHAPE).voxels
    brain = (mask.resample(from_template @ AFFINE, SHAPE).voxels > 0.5) & load_template().region
    grey = intensity.to_grey(fit_bias_field(placed, brain).corrected(placed), brain)
    own = mask.resample(scan.affine, voxels.shape).voxels > 0.5
    measures = quality.measure(grey, brain, np.linalg.inv(scan.affine), voxels.shape, from_template)
    return PreparedScan(
        grey,
        brain,
        own,
        scan.affine,
        np.linalg.inv(from_template),
        measures,
        *quality.judge(measures),
    )


def is_stripped(scan: VolumeScan) -> bool:
    """Tell whether the skull has been removed, without running a network."""
    survey = np.nan_to_num(scan.voxels[::2, ::2, ::2])
    litres = (survey != survey.flat[0]).sum() * 8 * abs(np.linalg.det(scan.affine[:3, :3])) / 1e6
    return bool(litres < 2.3)


def memory_needed(shape: tuple[int, ...]) -> int:
    """Return the most bytes that `prepare_t1` uses at once for a scan of this shape."""
    return 600 * 2**20 + 10 * math.prod(shape)

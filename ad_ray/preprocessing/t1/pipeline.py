"""The chain's steps, in order: orient, strip, correct, register, set the intensity, and check."""

import numpy as np

from ad_ray.data.scans import VolumeScan
from ad_ray.preprocessing.t1 import intensity, quality, registration, stripping
from ad_ray.preprocessing.t1.bias_field import correct_bias
from ad_ray.preprocessing.t1.grids import Volume, degrees_of, rotation_of
from ad_ray.preprocessing.t1.head import Head, orient
from ad_ray.preprocessing.t1.prepared import PreparedScan
from ad_ray.preprocessing.t1.template import AFFINE, SHAPE, load_template

_NEARLY_UPRIGHT_DEGREES = 35


def prepare(scan: VolumeScan, device: str) -> PreparedScan:
    """Take a scan through every step. Its voxels are interpolated only once."""
    head = orient(scan)
    from_template = _locate(head, np.eye(4), device)
    if degrees_of(from_template) > _NEARLY_UPRIGHT_DEGREES:  # The networks know upright heads.
        from_template = _locate(head, rotation_of(from_template), device)

    upright, found = stripping.strip(head, from_template, device)
    corrected = Volume(correct_bias(upright.voxels, found), upright.affine)
    from_template = registration.register(corrected, found, head.volume, from_template)

    mask, grid = Volume(found * np.uint8(255), upright.affine), from_template @ AFFINE
    brain = (mask.resample(grid, SHAPE).voxels > 127) & load_template().region
    voxels = intensity.to_grey(correct_bias(head.volume.resample(grid, SHAPE).voxels, brain), brain)
    measures = quality.measure(voxels, head.volume, from_template)
    return PreparedScan(
        voxels,
        brain,
        _on_grid(mask, head.file_affine, scan.voxels.shape),
        scan.affine,
        np.linalg.inv(from_template) @ head.file_affine @ np.linalg.inv(scan.affine),
        measures,
        *quality.judge(measures),
    )


def read_back(scan: VolumeScan) -> PreparedScan:
    """Check a scan that is prepared already, and change nothing."""
    voxels = scan.voxels.astype(np.uint8, order="C")
    brain = intensity.brain_of(voxels)
    measures = quality.measure(voxels, Volume(voxels, AFFINE), np.eye(4))
    return PreparedScan(voxels, brain, brain, AFFINE, np.eye(4), measures, *quality.judge(measures))


def _on_grid(mask: Volume, affine: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resample a mask of 0 and 255. With the longest axis first, that takes the least memory."""
    order = np.roll(range(3), -np.argmax(shape))
    resampled = mask.resample(affine[:, [*order, 3]], tuple(np.take(shape, order).tolist()))
    return np.ascontiguousarray(resampled.voxels.transpose(np.argsort(order)) > 127)


def _locate(head: Head, turn: np.ndarray, device: str) -> np.ndarray:
    """A rough registration, of a brain that was found with the head turned this way."""
    coarse, found = stripping.strip_roughly(head, turn, device)
    brain = Volume(correct_bias(coarse.voxels, found) * found, coarse.affine)
    return registration.register_roughly(brain, head.volume, turn)

"""The chain's first step: one standard form of a scan, whichever way its file stored it."""

from dataclasses import dataclass

import numpy as np
from nibabel import affines, orientations

from ad_ray.data.scans import MIN_PLANES, VolumeScan
from ad_ray.errors import BadImageError, TooLargeError
from ad_ray.preprocessing.t1.grids import Volume, scaling
from ad_ray.preprocessing.volumes import prepare_volume

_FIELD_MM = 20, 1000  # The shortest and the longest side that a scanner's field can have.
_MAX_SIDE = 4096
_FINEST_MM = 1.1  # Smaller voxels are averaged up to this size, so that none is skipped.


@dataclass(frozen=True)
class Head:
    """Its millimetres count from the corner of the scan's grid, so a shift changes nothing."""

    # Axes to right, front and top; background at 0 and bright tissue near 1; no blank margins.
    volume: Volume
    points: np.ndarray  # (3, count): places in the head, without specks or markers.
    file_affine: np.ndarray  # 4×4, from the indices of the scan as it was stored.


def orient(scan: VolumeScan) -> Head:
    """Leaves the scan as it is. Raises BadImageError if it is blank or its size is impossible."""
    if min(scan.voxels.shape) < MIN_PLANES:
        raise BadImageError(f"the volume is under {MIN_PLANES} voxels thick")
    if max(scan.voxels.shape) > _MAX_SIDE:
        raise TooLargeError(f"the volume is more than {_MAX_SIDE:,} voxels long")
    if not np.isfinite(scan.affine).all():
        raise BadImageError("the header's orientation or voxel size is impossible")
    oriented = prepare_volume(VolumeScan(np.array(scan.voxels, np.float32), scan.affine))
    sizes = affines.voxel_sizes(scan.affine)
    field = sizes * scan.voxels.shape
    if field.min() < _FIELD_MM[0] or field.max() > _FIELD_MM[1]:
        raise BadImageError(
            f"the header makes the scan {' × '.join(f'{side:,.4g}' for side in field)} mm, "
            "which is not the size of a head. Check its voxel size"
        )
    unit = round(float(sizes.min()), 4)
    affine = affines.from_matvec(oriented.axes * unit)
    volume = _cropped(Volume(oriented.voxels, affine), oriented.threshold)
    if (factors := (_FINEST_MM // volume.spacing).clip(1).astype(int)).max() > 1:
        volume = volume.pooled(tuple(np.minimum(factors, volume.voxels.shape)))
    order = orientations.io_orientation(scan.affine)
    to_file = orientations.inv_ornt_aff(order, scan.voxels.shape)
    return Head(volume, oriented.head_points() * unit, affine @ np.linalg.inv(to_file))


def _cropped(volume: Volume, threshold: float) -> Volume:
    """Blank planes are padding, not field of view: without them, a cut-off scan shows as one."""
    planes = [np.flatnonzero(volume.voxels.max(axes) > 0) for axes in ((1, 2), (0, 2), (0, 1))]
    inner = volume.voxels[*(slice(kept[0], kept[-1] + 1) for kept in planes)]
    gain = 1 / (6 * threshold)  # The threshold is about a sixth of bright tissue's level.
    voxels = np.empty(inner.shape, np.float32)
    # A plane at a time, with both arrays' quickest axes in it, or a transposing copy is slow.
    axis = 1 if np.argmin(np.abs(inner.strides)) == 0 else 0
    for source, target in zip(inner.swapaxes(0, axis), voxels.swapaxes(0, axis), strict=True):
        np.multiply(source.clip(0), gain, out=target)
    return Volume(voxels, volume.affine @ scaling(1, [kept[0] for kept in planes]))

"""Prepare a volume once for all views: orient it, and find its background and its head."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ad_ray.data.formats.grey_levels import (
    FOREGROUND_SHARE,
    WHITE_LEVEL,
    WHITE_PERCENTILE,
    fill_gaps,
)
from ad_ray.data.scans import VolumeScan
from ad_ray.errors import BadImageError

SURVEY_SIDE = 128
MAX_VOXEL_RATIO = 100


@dataclass(frozen=True)
class PreparedVolume:
    """A volume in one standard order, whichever way its file stored it. Views start from this."""

    # Read-only float32, finite, with the background at 0. The axes run to right, front and top.
    voxels: np.ndarray
    # Column i is one step along axis i, in RAS coordinates whose unit is a voxel's shortest side.
    axes: np.ndarray
    threshold: float  # Voxels above this are tissue.
    foreground: np.ndarray  # Which voxels are tissue, on a grid of at most SURVEY_SIDE a side.
    foreground_axes: np.ndarray  # The axes of that grid.

    def head_points(self) -> np.ndarray:
        """Return the head's points as (3, points) in RAS coordinates, without specks or markers."""
        solid = ndimage.uniform_filter(self.foreground.astype(np.float32), 3) > 0.5
        pieces, count = ndimage.label(solid)
        if not count:
            raise BadImageError("the volume is blank but for specks")
        sizes = np.bincount(pieces.ravel())
        sizes[0] = 0
        is_head = (sizes >= 0.05 * sizes.max())[pieces]
        return self.foreground_axes @ np.array(np.nonzero(is_head), float)

    def to_grey(self, slices: np.ndarray) -> np.ndarray:
        """Scale slices of this volume to uint8, with one gain that fixes white matter's level."""
        tissue = slices[slices > self.threshold]
        if not tissue.size:
            raise BadImageError("the volume is blank at the level of the slices")
        slices = slices * (WHITE_LEVEL / np.percentile(tissue, WHITE_PERCENTILE))
        return np.rint(slices, out=slices).clip(0, 255, out=slices).astype(np.uint8)


def prepare_volume(scan: VolumeScan) -> PreparedVolume:
    """Orient a volume and subtract its background. Raises BadImageError.

    It overwrites the scan's voxels, since a copy may take 400 MiB.
    """
    voxels, axes = _in_ras_order(scan.voxels, scan.affine[:3, :3])
    fill_gaps(voxels)
    survey, strides = _survey(voxels)
    background, threshold = _levels(survey)
    foreground = survey > background + threshold
    np.subtract(voxels, background, out=voxels)
    voxels.flags.writeable = False  # Every view gets the same array.
    return PreparedVolume(voxels, axes, threshold, foreground, axes * strides)


def _in_ras_order(voxels: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same numbers however the file ordered them, so that the slices are too."""
    from nibabel import affines, orientations

    sizes = np.linalg.norm(axes, axis=0)
    if not abs(np.linalg.det(axes / sizes)) > 0.1:  # Also true of NaN.
        raise BadImageError("the header's orientation or voxel size is impossible")
    if sizes.max() > MAX_VOXEL_RATIO * sizes.min():
        raise BadImageError(f"the header's voxel sizes differ over {MAX_VOXEL_RATIO}-fold")
    order = orientations.io_orientation(affines.from_matvec(axes))
    axes = axes @ orientations.inv_ornt_aff(order, voxels.shape)[:3, :3]
    voxels = np.require(orientations.apply_orientation(voxels, order), np.float32, "W")
    # NIfTI keeps its geometry in 32 bits and DICOM in decimals: rounding makes them agree.
    return voxels, np.round(axes / sizes.min(), 4)


def _survey(voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Enough of the voxels to find the head, and the strides between them."""
    strides = -(-np.array(voxels.shape) // SURVEY_SIDE)
    return voxels[:: strides[0], :: strides[1], :: strides[2]], strides


def _levels(survey: np.ndarray) -> tuple[float, float]:
    """The background's value, and how far above it the foreground starts."""
    background = float(np.percentile(survey, 2))
    above = survey[survey > background]
    if not above.size:
        raise BadImageError("the image is blank")
    bright = float(np.percentile(above, 98))
    return background, FOREGROUND_SHARE * (bright - background)

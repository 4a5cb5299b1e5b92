"""The one rule that turns oriented voxels into axial slices."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ad_ray.data.decode import fill_gaps, require_usable_size
from ad_ray.data.formats.part import MIN_PLANES, is_volume
from ad_ray.errors import BadImageError

SLICES_A_VOLUME = 32
SLICE_SHAPE = 208, 176

# Fitted so that the ICBM152 template's slices match the Kaggle set's. Distances are in pixels.
_HEAD_LENGTH = 170
_LOWEST_DEPTH = 82
_CENTRE_ROW, _CENTRE_COLUMN = 103, 86.5
_WHITE_PERCENTILE, _WHITE_LEVEL = 90, 222

_FOREGROUND_SHARE = 0.15  # Of the way from background to bright tissue.
SURVEY_SIDE = 128
MAX_VOXEL_RATIO = 100
_PLANES = ("sagittal", "coronal", "axial")


@dataclass(frozen=True)
class Volume:
    voxels: np.ndarray  # Three axes; a single slice has one of length 1.
    steps: np.ndarray  # Column i: one step along axis i, towards right, front and top (RAS).


def axial_slices(volume: Volume) -> list[np.ndarray]:
    """Bottom to top, laid as the Kaggle set is: back at the top, the right side on the left.

    It overwrites float32 voxels, since a copy may take 256 MiB.
    """
    volume = _in_ras_order(volume)
    survey, strides = _survey(volume.voxels)
    background, threshold = _levels(survey)
    foreground = survey > background + threshold
    np.subtract(volume.voxels, background, out=volume.voxels)
    if is_volume(volume.voxels.shape):
        slices = _cut(volume, _head_points(foreground, volume.steps * strides))
    else:
        slices = _single_slice(volume)
    tissue = slices[slices > threshold]
    if not tissue.size:
        raise BadImageError("the volume is blank at the level of the slices")
    slices = slices * (_WHITE_LEVEL / np.percentile(tissue, _WHITE_PERCENTILE))
    grey = np.rint(slices, out=slices).clip(0, 255, out=slices).astype(np.uint8)
    if not np.ptp(grey, axis=(1, 2)).all():
        raise BadImageError("the volume is blank at the level of some slices")
    return list(grey)


def _in_ras_order(volume: Volume) -> Volume:
    """The same numbers however the file ordered them, so that the slices are too."""
    from nibabel import affines, orientations

    sizes = np.linalg.norm(volume.steps, axis=0)
    if not abs(np.linalg.det(volume.steps / sizes)) > 0.1:  # Also true of NaN.
        raise BadImageError("the header's orientation or voxel size is impossible")
    if sizes.max() > MAX_VOXEL_RATIO * sizes.min():
        raise BadImageError(f"the header's voxel sizes differ over {MAX_VOXEL_RATIO}-fold")
    order = orientations.io_orientation(affines.from_matvec(volume.steps))
    steps = volume.steps @ orientations.inv_ornt_aff(order, volume.voxels.shape)[:3, :3]
    voxels = np.require(orientations.apply_orientation(volume.voxels, order), np.float32, "W")
    fill_gaps(voxels)
    # NIfTI keeps its geometry in 32 bits and DICOM in decimals: rounding makes them agree.
    return Volume(voxels, np.round(steps / sizes.min(), 4))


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
    return background, _FOREGROUND_SHARE * (bright - background)


def _head_points(foreground: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Where the foreground lies, as rows of x, y and z, without noise and stray markers."""
    solid = ndimage.uniform_filter(foreground.astype(np.float32), 3) > 0.5
    pieces, count = ndimage.label(solid)
    if not count:
        raise BadImageError("the volume is blank but for specks")
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    return steps @ np.array(np.nonzero((sizes >= 0.05 * sizes.max())[pieces]), float)


def _cut(volume: Volume, head: np.ndarray) -> np.ndarray:
    if min(volume.voxels.shape) < MIN_PLANES:
        raise BadImageError(f"the volume is under {MIN_PLANES} voxels thick")
    top, bottom = head[2].max(), head[2].min()
    # Nose, neck and shoulders lie deeper than half the head's length.
    x, y, _ = head[:, head[2] >= top - np.ptp(head[1]) / 2]
    if not (pixel := np.ptp(y) / _HEAD_LENGTH):
        raise BadImageError("the volume is blank but for specks")

    lowest, spacing = top - _LOWEST_DEPTH * pixel, pixel
    if lowest < bottom:  # A slab, whose top is not the head's: take its middle.
        spacing = min(pixel, (top - bottom) / SLICES_A_VOLUME)
        lowest = (top + bottom - spacing * (SLICES_A_VOLUME - 1)) / 2
    corner = [
        (x.min() + x.max()) / 2 + _CENTRE_COLUMN * pixel,
        (y.min() + y.max()) / 2 - _CENTRE_ROW * pixel,
        lowest,
    ]
    output_steps = [[0, 0, -pixel], [0, pixel, 0], [spacing, 0, 0]]
    to_voxels = np.linalg.inv(volume.steps)
    return ndimage.affine_transform(
        volume.voxels,
        to_voxels @ output_steps,
        to_voxels @ corner,
        (SLICES_A_VOLUME, *SLICE_SHAPE),
        order=1,
    )


def _single_slice(volume: Volume) -> np.ndarray:
    """Turned and given square pixels, but not framed: one slice does not show the head's size."""
    if (plane := _PLANES[int(np.argmin(volume.voxels.shape))]) != "axial":
        raise BadImageError(f"the slice is {plane}, not axial; give its whole series or volume")
    pixels = volume.voxels[::-1, :, 0].T
    sizes = np.linalg.norm(volume.steps, axis=0)[1::-1]
    zoom = sizes / sizes.min()
    require_usable_size(*np.rint(pixels.shape * zoom))
    return ndimage.zoom(pixels, zoom, order=1, mode="nearest")[None]

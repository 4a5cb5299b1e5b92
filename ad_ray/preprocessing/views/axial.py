"""The default view: axial slices, framed as those of the Kaggle set."""

import numpy as np
from scipy import ndimage

from ad_ray.data.limits import require_usable_size
from ad_ray.data.scans import MIN_PLANES, SLICES_A_VOLUME, is_volume
from ad_ray.errors import BadImageError
from ad_ray.preprocessing.view_registry import register_view
from ad_ray.preprocessing.volumes import PreparedVolume
from ad_ray.recipes.schema import AXIAL

_SLICE_SHAPE = 208, 176

# Fitted so that the ICBM152 template's slices match the Kaggle set's. Distances are in pixels.
_HEAD_LENGTH = 170
_LOWEST_DEPTH = 82
_CENTRE_ROW, _CENTRE_COLUMN = 103, 86.5

_PLANES = ("sagittal", "coronal", "axial")


@register_view(AXIAL, shape=_SLICE_SHAPE, takes_single_slices=True)
def axial(volume: PreparedVolume) -> np.ndarray:
    """Cut slices from bottom to top, with the back at the top and the right side on the left."""
    slices = _cut(volume) if is_volume(volume.voxels.shape) else _single_slice(volume)
    grey = volume.to_grey(slices)
    if not np.ptp(grey, axis=(1, 2)).all():
        raise BadImageError("the volume is blank at the level of some slices")
    return grey


def _cut(volume: PreparedVolume) -> np.ndarray:
    head = volume.head_points()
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
    output_axes = [[0, 0, -pixel], [0, pixel, 0], [spacing, 0, 0]]
    to_voxels = np.linalg.inv(volume.axes)
    return ndimage.affine_transform(
        volume.voxels,
        to_voxels @ output_axes,
        to_voxels @ corner,
        (SLICES_A_VOLUME, *_SLICE_SHAPE),
        order=1,
    )


def _single_slice(volume: PreparedVolume) -> np.ndarray:
    """Turned and given square pixels, but not framed: one slice does not show the head's size."""
    if (plane := _PLANES[int(np.argmin(volume.voxels.shape))]) != "axial":
        raise BadImageError(f"the slice is {plane}, not axial; give its whole series or volume")
    pixels = volume.voxels[::-1, :, 0].T
    sizes = np.linalg.norm(volume.axes, axis=0)[1::-1]
    zoom = sizes / sizes.min()
    require_usable_size(*np.rint(pixels.shape * zoom))
    return ndimage.zoom(pixels, zoom, order=1, mode="nearest")[None]

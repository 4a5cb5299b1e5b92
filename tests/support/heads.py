"""Seeded raw heads that the T1 chain accepts, and an object that it refuses. No real scan is used.

A head is the template's brain inside a made-up skull and scalp.
"""

import gzip
from functools import cache

import nibabel
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ad_ray.data.scans import VolumeScan
from ad_ray.preprocessing.t1.template import AFFINE, load_template

FIELD_MM = np.array([192, 232, 208])
CENTRE = np.array([0, -18, 5])
_PADDING = 12
_GRID = AFFINE @ np.diag([2, 2, 2, 1]) @ nibabel.affines.from_matvec(np.eye(3), [-_PADDING] * 3)


def head(
    seed=0, *, tilt=(0, 0, 0), shift=(0, 0, 0), shading=0.0, ventricles=0.0, spacing=2.0,
    stripped=False,
):  # fmt: skip
    """A raw T1 head. Each seed has its own proportions, folds and noise.

    `tilt` is in degrees about the right, front and top axes, and `shift` in mm. With a `shading`
    of 0.3, one side is about 30% brighter than the middle. `ventricles` widens them, in mm.
    """
    rng = np.random.default_rng(seed)
    brain, outside, from_ventricles = _anatomy()
    voxels = brain + (35 - brain) * np.clip((ventricles - from_ventricles) / 2 + 1, 0, 1) * (
        ventricles > 0
    )
    if not stripped:  # Fluid, bone, fat and skin, by their distance from the brain.
        layers = np.interp(
            outside, [0, 3, 5, 8, 10, 13, 16, 18], [45, 40, 15, 20, 230, 250, 110, 0]
        )
        voxels = np.where(outside > 0, layers, voxels)
    affine, points = _scanner_grid(spacing)
    size = rng.uniform(0.88, 0.96, (3, 1))
    turned = Rotation.from_euler("xyz", tilt, degrees=True).as_matrix().T
    places = turned @ (points.reshape(3, -1) - np.c_[list(shift)]) / size + CENTRE[:, None]
    indices = nibabel.affines.apply_affine(np.linalg.inv(_GRID), places.T).T
    warp = ndimage.gaussian_filter(rng.normal(size=(3, *voxels.shape)), (0, 4, 4, 4))
    warp *= 0.4 / warp.std()
    indices += [ndimage.map_coordinates(part, indices, order=0) for part in warp]
    voxels = ndimage.map_coordinates(voxels, indices, order=1).reshape(points.shape[1:])
    voxels *= np.exp(shading * (points[0] + points[2]) / 100)
    noisy = np.hypot(voxels + rng.normal(0, 3, voxels.shape), rng.normal(0, 3, voxels.shape))
    voxels = noisy * (voxels > 30) if stripped else noisy
    return VolumeScan(np.rint(4 * voxels).astype(np.float32), affine)


def not_a_head(seed=0, *, spacing=2.0):
    """A melon: a ball of mottled flesh in a bright rind."""
    rng = np.random.default_rng(seed)
    affine, points = _scanner_grid(spacing)
    radius = np.linalg.norm(points, axis=0)
    mottle = ndimage.gaussian_filter(rng.normal(size=radius.shape), 4 / spacing)
    flesh = np.interp(radius, [0, 25, 30, 70, 74, 80, 82], [60, 60, 150, 170, 40, 240, 0])
    voxels = flesh * (1 + 0.15 * mottle / mottle.std()) + rng.normal(0, 3, radius.shape)
    return VolumeScan(np.rint(4 * np.abs(voxels)).astype(np.float32), affine)


def nifti_bytes(scan):
    """The scan as the content of a .nii.gz file."""
    image = nibabel.Nifti1Image(scan.voxels.astype(np.int16), scan.affine)
    return gzip.compress(image.to_bytes(), 1, mtime=0)


def _scanner_grid(spacing):
    shape = np.rint(FIELD_MM / spacing).astype(int)
    affine = nibabel.affines.from_matvec(np.eye(3) * spacing, -(shape - 1) * spacing / 2)
    return affine, np.indices(shape) * spacing + affine[:3, 3, None, None, None]


@cache
def _anatomy():
    """The template at 2 mm, and each voxel's distance from its brain and from its ventricles."""
    brain = np.pad(load_template().voxels[::2, ::2, ::2], _PADDING)
    outside = ndimage.distance_transform_edt(brain == 0, sampling=2)
    depth = ndimage.distance_transform_edt(brain > 0, sampling=2)
    ventricles = (brain < 100) & (depth > 30)
    return brain, outside, ndimage.distance_transform_edt(~ventricles, sampling=2)


def tilted(scan, degrees):
    """The same scanner's grid, with the head turned about the right, front and top axes."""
    centre = nibabel.affines.apply_affine(scan.affine, np.array(scan.voxels.shape) / 2)
    turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix().T
    move = nibabel.affines.from_matvec(turn, centre - turn @ centre)
    matrix = np.linalg.inv(scan.affine) @ move @ scan.affine
    return VolumeScan(ndimage.affine_transform(scan.voxels, matrix, order=1), scan.affine)


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def correlation(first, second):
    """Of two stacks of slices, where neither is background."""
    inside = (first > 15) & (second > 15)
    return np.corrcoef(first[inside], second[inside])[0, 1]

"""Put a volume's background back at the bottom, where normalising it has left it in the middle."""

import numpy as np
from scipy import ndimage

from ad_ray.data.formats.grey_levels import FOREGROUND_SHARE, fill_gaps

_SAMPLE_SIDE = 64
_LEAST_BACKGROUND = 0.05  # Of the voxels.


def lower_background(voxels: np.ndarray) -> None:
    """Fill in NaN, and undo the shift of a z-score within a mask. Both are done in place.

    Such a volume has one value all around the brain, with tissue both above and below it.
    """
    fill_gaps(voxels)
    fill = np.median(voxels[np.ix_(*[[0, -1]] * 3)])
    strides = -(-np.array(voxels.shape) // _SAMPLE_SIDE)
    sample = voxels[:: strides[0], :: strides[1], :: strides[2]]
    tissue = sample[sample != fill]
    if not 0 < tissue.size <= (1 - _LEAST_BACKGROUND) * sample.size:
        return
    dark, bright = np.percentile(tissue, [1, 99])
    # Resampling leaves ripples below the background, which are small beside the tissue.
    if not (bright > fill and fill - dark > FOREGROUND_SHARE * (bright - fill)):
        return
    outside = voxels == fill
    # Rounding gives some of the tissue that value too, but each such voxel lies alone.
    neighbours = ndimage.generate_binary_structure(3, 1)
    neighbours[1, 1, 1] = False
    outside &= ndimage.binary_dilation(outside, neighbours)
    voxels -= voxels.min()
    voxels[outside] = 0

"""Tell whether a scan still has its skull, without a network and at any voxel size."""

import numpy as np

from ad_ray.data.scans import VolumeScan

_LINES_A_SIDE = 16
_RIM_SHARE = 0.2  # Of the head's width: the scalp, the bone and the fluid under it.
_MOST_DIPS = 0.3  # Midway between real heads and stripped brains.


def is_stripped(scan: VolumeScan) -> bool:
    """Tell whether the background is one value, and no dark bone lies under a bright scalp."""
    strides = [max(1, side // _LINES_A_SIDE) for side in scan.voxels.shape]
    lines = [
        np.nan_to_num(line, posinf=0, neginf=0)
        for axis in range(3)
        for plane in np.moveaxis(scan.voxels, axis, -1)[:: np.delete(strides, axis)[0]]
        for line in plane[:: np.delete(strides, axis)[1]]
    ]
    values, counts = np.unique(np.concatenate(lines), return_counts=True)
    background = values[counts.argmax()]
    if len(values) == 1 or counts.max() < 0.2 * counts.sum():
        return False
    # A z-scored brain has values below its background.
    lines = [np.where(line == background, 0, line - values[0]) for line in lines]
    signal = np.concatenate(lines)
    bright = np.quantile(signal[signal > 0], 0.8)
    return bool(_dip_share(lines, bright) < _MOST_DIPS)


def _dip_share(lines: list[np.ndarray], bright: float) -> float:
    """The share of the lines' ends where the signal rises and then falls to a fifth."""
    dips = []
    for line in lines:
        tissue = np.flatnonzero(line > 0.25 * bright)
        if len(tissue) < max(2, len(line) / 4):
            continue
        inner = line[tissue[0] : tissue[-1] + 1]
        for rim in (end[: int(_RIM_SHARE * len(inner)) + 1] for end in (inner, inner[::-1])):
            dips.append((rim < 0.2 * np.maximum.accumulate(rim)).any())
    return float(np.mean(dips)) if dips else 0

"""Decide whether a cohort's volumes need the preparation chain."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched, chain
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ad_ray.data.inventory import StoredScan, load_scan
from ad_ray.data.limits import refusing_damage
from ad_ray.data.scans import VolumeScan
from ad_ray.data.source import Source
from ad_ray.errors import BadImageError
from ad_ray.preprocessing.slicing import is_own_preparation
from ad_ray.preprocessing.volumes import prepare_volume
from ad_ray.progress.reporter import Reporter
from ad_ray.storage import Location

_THREADS = 2
_LEAST_MEDIAN_DICE = 0.93  # Brains as they lay in one scanner have about 0.89.


class _Brain(NamedTuple):
    grid: tuple[tuple[int, ...], list[list[float]]]  # The shape and the axes, in RAS order.
    mask: np.ndarray


def needs_chain(source: Source, reporter: Reporter) -> bool:
    """Tell whether there are volumes, other than stripped and aligned ones on a single grid.

    It stops at the first volume that settles the matter, so raw scans cost next to nothing.
    """
    volumes = [scan for scan in source.without_copies().scans.values() if scan.slices > 1]
    if not volumes:
        return False
    volumes.sort(key=lambda scan: scan.digest)  # So that renaming files changes no result.
    first, overlaps = None, []
    with (
        reporter.progress(f"Looking at {len(volumes):,} volumes") as advance,
        ThreadPoolExecutor(_THREADS) as pool,
    ):
        look = partial(_brain_in, source.root)
        brains = chain.from_iterable(pool.map(look, some) for some in batched(volumes, _THREADS))
        for done, brain in enumerate(brains, start=1):
            if isinstance(brain, BadImageError):  # The stage that decodes it names the fault.
                continue
            if brain is None or (first and brain.grid != first.grid):
                advance(1)
                return True
            if first:
                shared = np.sum(brain.mask & first.mask)
                overlaps.append(2 * shared / max(1, brain.mask.sum() + first.mask.sum()))
            first = first or brain
            advance(done / len(volumes))
    return bool(overlaps) and bool(np.median(overlaps) < _LEAST_MEDIAN_DICE)


def _brain_in(root: Location, stored: StoredScan) -> _Brain | BadImageError | None:
    """None for a volume that its owner did not strip."""
    try:
        scan = load_scan(root, stored)
        assert isinstance(scan, VolumeScan)
        with refusing_damage():
            if not is_own_preparation(scan):
                return None
            volume = prepare_volume(scan)
    except BadImageError as error:
        return error
    # Fluid is as dark as the background, and atrophy must not count as misalignment.
    mask = ndimage.binary_fill_holes(ndimage.maximum_filter(volume.foreground, 3)[::2, ::2, ::2])
    return _Brain((volume.voxels.shape, volume.axes.round(2).tolist()), mask)

"""Flip a slice that a viewer exported with the front at the top, if the model's had it below."""

import numpy as np

from ad_ray.data.scans import PictureScan, Scan
from ad_ray.inference.input_check import InputCheck
from ad_ray.inference.layout import layouts_of
from ad_ray.preprocessing.steps import THUMBNAIL, preprocess


def is_upside_down(check: InputCheck | None, thumbnail: np.ndarray) -> bool:
    """Tell whether a slice is refused as it lies, and accepted once flipped.

    A slice that is accepted as it lies is never flipped, so no answer depends on a close call.
    """
    if check is None:
        return False
    both = np.stack([thumbnail, thumbnail[::-1]])
    as_it_lies, flipped = check.layouts.distance(layouts_of(both))
    # The distances are far quicker than the whole check, and settle nearly every slice.
    return bool(flipped < as_it_lies and check.objection(both[0]) and not check.objection(both[1]))


def facing_as_trained(check: InputCheck | None, scan: Scan) -> Scan:
    """Return a picture the way up that the model's slices were. A header orients any other scan."""
    if isinstance(scan, PictureScan) and is_upside_down(check, preprocess(scan.pixels, THUMBNAIL)):
        return PictureScan(np.ascontiguousarray(scan.pixels[::-1]))
    return scan

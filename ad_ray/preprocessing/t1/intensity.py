"""The grey levels of a prepared scan. The lowest bit of each tells whether it is in the brain.

So a prepared file needs no second file to be read back whole.
"""

import numpy as np

from ad_ray.preprocessing.t1.template import load_template

WHITE_LEVEL = 160


def to_grey(corrected: np.ndarray, brain: np.ndarray) -> np.ndarray:
    """Turn voxels with white matter at 1 into uint8, erasing all but the template's region."""
    grey = (corrected * np.float32(WHITE_LEVEL / 2)).clip(0, 127).astype(np.uint8)
    grey <<= 1
    grey |= brain
    grey *= load_template().region
    return grey


def is_grey(voxels: np.ndarray) -> bool:
    """Tell whether `to_grey` made these voxels. In any other image, about half are odd."""
    template = load_template()
    with np.errstate(invalid="ignore"):
        grey = voxels.astype(np.uint8)
    if not np.array_equal(grey, voxels) or grey.any(where=~template.region):
        return False
    return bool(brain_of(grey[template.brain]).mean() > 0.8)


def brain_of(grey: np.ndarray) -> np.ndarray:
    """Return the mask that `to_grey` stored."""
    return (grey & 1).view(bool)

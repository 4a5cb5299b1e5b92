"""From a scanner's values to 8-bit grey."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FOREGROUND_SHARE = 0.15  # Of the way from background to bright tissue.
WHITE_PERCENTILE, WHITE_LEVEL = 90, 222  # As in the Kaggle set's slices.
_MOST_STEPS = 257  # Between the darkest and the brightest value of a picture that had 8 bits.
_SAMPLE_PIXELS = 2**18


class Exposure(NamedTuple):
    """How bright a picture of more than 8 bits is."""

    white: float  # White matter's value.
    signal: float  # The sum of the tissue's values, which is small in a nearly empty slice.
    full_scale: float  # If it is only an 8-bit picture in a wider file, the value of white. Else 0.


def from_black(deep: np.ndarray) -> np.ndarray:
    """Return a picture's values as floats that are finite and not negative."""
    values = deep.astype(np.float32)
    if deep.dtype.kind == "f" or deep.min() < 0:
        fill_gaps(values)
        values -= values.min()
    return values


def exposure_of(deep: np.ndarray) -> Exposure:
    """Measure a picture by percentiles, which no single pixel moves."""
    stride = 1 + int((deep.size / _SAMPLE_PIXELS) ** 0.5)
    values = from_black(deep)[::stride, ::stride]
    if not (lit := values[values > 0]).size:
        return Exposure(0, 0, 0)
    tissue = lit[lit > FOREGROUND_SHARE * np.percentile(lit, 98)]
    top = float(np.percentile(lit, 99.9))
    steps = np.diff(np.unique(lit), prepend=0)
    if top > _MOST_STEPS * np.percentile(steps, 10):
        full_scale = 0.0
    elif deep.dtype.kind == "f" or deep.min() < 0:
        full_scale = float(lit.max())
    else:  # By the bits in use, which may be 10 or 12 of 16.
        full_scale = 2 ** max(8, int(top).bit_length()) - 1
    white = float(np.percentile(tissue, WHITE_PERCENTILE))
    return Exposure(white, float(tissue.sum(dtype=float)), full_scale)


def shared_gain(exposures: Sequence[Exposure]) -> float:
    """Return the one gain for these slices of a subject, which sets white matter's grey level."""
    if not (lit := [one for one in exposures if one.signal]):
        return 1
    whites, signals, full_scales = np.array(lit).T
    if full_scales.all():
        return 255 / float(full_scales.max())
    return WHITE_LEVEL / float(np.quantile(whites, 0.5, weights=signals, method="inverted_cdf"))


def to_eight_bits(deep: np.ndarray, gain: float = 0) -> np.ndarray:
    """Scale a picture by its subject's gain, or else by its own."""
    gain = gain or shared_gain([exposure_of(deep)])
    values = from_black(deep)  # The one copy; the rest is done in place.
    values *= gain
    return np.rint(values, out=values).clip(0, 255, out=values).astype(np.uint8)


def fill_gaps(values: np.ndarray) -> None:
    """Replace NaN and infinities, in place, by zero or by the lowest value if that is lower."""
    if not (finite := np.isfinite(values)).all():
        background = values.min(where=finite, initial=0)
        np.copyto(values, background, where=np.logical_not(finite, out=finite))

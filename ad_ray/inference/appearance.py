"""How a slice looks, from its thumbnail. Of these measures, only brightness follows the gain."""

from typing import NamedTuple

import cv2
import numpy as np

_FOREGROUND = 0.2  # Of the thumbnail's root mean square.
_BLACK = 0.04  # Of the highest grey level.
_FEWEST_LEVELS = 16  # Any few lie on a line.
_RIM = 4  # In pixels: deep enough to hold the scalp and the skull, but few sulci.


class Appearance(NamedTuple):
    """The measures of a thumbnail that the input check puts limits on."""

    brightness: float
    roughness: float
    sharpness: float  # Fine detail over coarser detail.
    contrast: float  # The head's median over its brightest tissue. A gamma raises it to a power.
    clipping: float  # The share of the head that has the highest grey level.
    background: float  # The level of the darkest tenth, over the brightest tissue.
    skull: float  # How far the brightness falls just inside the outline, as from scalp to bone.


def outline_of(thumbnail: np.ndarray) -> np.ndarray:
    """Make a mask that is 1 inside the head, ventricles and all, and 0 outside."""
    level = _FOREGROUND * np.sqrt(np.mean(np.square(thumbnail, dtype=np.float32)))
    mask = (thumbnail > level).astype(np.uint8)
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.drawContours(mask, contours, -1, (1,), cv2.FILLED)


def appearance_of(thumbnail: np.ndarray, outline: np.ndarray) -> Appearance:
    """Measure a thumbnail, given its outline."""
    image = thumbnail.astype(np.float32)
    brightness = float(np.sqrt(np.mean(image**2)))
    if not len(head := np.sort(image[outline > 0])):
        return Appearance(brightness, 0, 0, 0, 0, 0, 0)
    median, bright = head[len(head) // 2], max(1, head[len(head) * 19 // 20])
    corner = image[::2, ::2]
    steps = np.abs(corner - image[::2, 1::2]) + np.abs(corner - image[1::2, ::2])
    fine, coarse = _blurs(image)
    darkest = np.sort(cv2.resize(image, (16, 16), interpolation=cv2.INTER_AREA), axis=None)[:25]
    return Appearance(
        brightness,
        roughness=steps.mean() / max(brightness, 1e-3),
        sharpness=cv2.norm(image, fine) / max(cv2.norm(fine, coarse), 1e-3),
        contrast=median / bright,
        clipping=np.mean(head >= head[-1] - 1),
        background=float(darkest.mean() / bright),
        skull=_dip(image, outline) / bright,
    )


def rim_brightness(thumbnail: np.ndarray) -> float:
    """Measure the brightness just inside the rim, as a share of the bright tissue's."""
    outline = outline_of(thumbnail)
    rim = thumbnail[cv2.distanceTransform(outline, cv2.DIST_L2, 3).round() == _RIM + 1]
    return float(rim.mean() / np.percentile(thumbnail[outline > 0], 90)) if rim.size else 0


def unevenness_of(image: np.ndarray) -> float:
    """Measure how far the tissue's histogram is from flat.

    It needs a slice at full size, since shrinking reshapes the histogram.
    """
    counts = cv2.calcHist([image], [0], None, [256], [0, 256]).ravel()
    counts[: 1 + int(_BLACK * image.max())] = 0
    if not counts.any():
        return 1
    shares = np.cumsum(counts) / counts.sum()
    # Equalisation leaves gaps, and makes the shares linear only at the levels that are used.
    levels = np.flatnonzero((counts > 0) & (shares > 0.1) & (shares < 0.99))
    if len(levels) < _FEWEST_LEVELS:
        return 1
    ends = levels[[0, -1]]
    return float(np.abs(shares[levels] - np.interp(levels, ends, shares[ends])).max())


def detail_of(thumbnails: np.ndarray) -> np.ndarray:
    """Reduce each thumbnail to a unit row of its folds: finer than shape, coarser than noise."""
    rows = np.stack([np.subtract(*_blurs(one.astype(np.float32))).ravel() for one in thumbnails])
    return unit_rows(rows)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to length 1."""
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)


def _blurs(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return cv2.GaussianBlur(image, (0, 0), 0.7), cv2.GaussianBlur(image, (0, 0), 1.5)


def _dip(image: np.ndarray, outline: np.ndarray) -> float:
    """A stripped brain only gets brighter from its edge inwards."""
    depth = cv2.distanceTransform(outline, cv2.DIST_L2, 3).clip(0, _RIM + 1).round().astype(int)
    sums, counts = (np.bincount(depth.ravel(), w, _RIM + 2)[1:-1] for w in (image.ravel(), None))
    profile = sums[counts > 0] / counts[counts > 0]
    return float((np.maximum.accumulate(profile) - profile).max(initial=0))

"""Undoes an augmentation: its background, contrast and framing, then its warp."""

import cv2
import numpy as np

SIDE = 64
_RADIUS = 28  # Of a framed brain.
_BAND_SIGMAS = (0.6, 2.0)
_CONTRAST_SIGMA = 4.0
_WARP_SIGMA = 3.0  # A looser warp could draw one subject's folds with another's.
_CENTRE = (SIDE - 1) / 2
_GRID = np.dstack(np.meshgrid(np.arange(SIDE), np.arange(SIDE))).astype(np.float32)
_INSIDE = np.flatnonzero(np.linalg.norm(_GRID - _CENTRE, axis=2) < _RADIUS - 2)


def framed(image: np.ndarray) -> np.ndarray:
    """Redraw the brain as a centred, equalised disc on black, as uint8 (SIDE, SIDE).

    The result is blank if the image shows no brain.
    """
    background = _background(image)
    tissue = image > background + 0.12 * (image.max() - background)
    outlines, _ = cv2.findContours(
        tissue.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    areas = np.array([cv2.contourArea(outline) for outline in outlines])
    if areas.max(initial=0) < 0.02 * image.size:
        return np.zeros((SIDE, SIDE), np.uint8)
    parts = [outlines[part] for part in np.flatnonzero(areas > 0.05 * areas.max())]
    hull = cv2.convexHull(np.concatenate(parts))

    counts = np.bincount(image[tissue], minlength=256)
    ranks = (counts.cumsum() - counts / 2) / counts.sum()
    # Ranks alone would turn the white matter's noise into detail.
    levels = (np.arange(256) - background) / (image.max() - background)
    image = cv2.LUT(image, (127.5 * (ranks + levels.clip(0, 1))).astype(np.uint8))

    moments = cv2.moments(hull)
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    spread = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]])
    variances, axes = np.linalg.eigh(spread / moments["m00"])
    stretch = axes * (2 * np.sqrt(variances) / _RADIUS) @ axes.T
    matrix = np.column_stack([stretch, centre - stretch.sum(axis=1) * _CENTRE])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(_blur(image, 0.6), matrix, (SIDE, SIDE), flags=flags)


def _background(image: np.ndarray) -> float:
    """From the corners, and above their median: a grey background may be padded with black."""
    y, x = (np.linspace(-1, 1, side) for side in image.shape)
    return float(np.percentile(image[y[:, None] ** 2 + x**2 > 1], 75))


def texture(frame: np.ndarray) -> np.ndarray:
    """Bring out the brain's folds in a framed image, at an even contrast around mid-grey."""
    fine, coarse = (_blur(frame.astype(np.float32), sigma) for sigma in _BAND_SIGMAS)
    detail = fine - coarse
    contrast = np.sqrt(_blur(detail * detail, _CONTRAST_SIGMA))
    return (128 + 45 * detail / (contrast + 2)).clip(0, 255).astype(np.uint8)


def vectors(textures: np.ndarray) -> np.ndarray:
    """Flatten textures to unit rows, without the outline, which framing makes the same for all."""
    rows = textures.reshape(-1, SIDE * SIDE).take(_INSIDE, axis=1).astype(np.float32)
    rows -= rows.mean(axis=1, keepdims=True)
    return unit(rows)


def unit(rows: np.ndarray) -> np.ndarray:
    """Scale each row to length 1."""
    # scikit-learn's `normalize` takes longer to check one row than an alignment takes.
    return rows / (np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None] + 1e-9)


def posed(image: np.ndarray, mirror: bool, degrees: float) -> np.ndarray:
    """Mirror a framed image if asked, and turn it about its centre."""
    turn = cv2.getRotationMatrix2D((_CENTRE, _CENTRE), degrees, 1)
    image = cv2.flip(image, 1) if mirror else image
    return cv2.warpAffine(image, turn, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)


def warped_onto(target: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Bend `moving` smoothly, so that it looks like `target`."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    search.setFinestScale(0)
    search.setPatchSize(12)
    search.setPatchStride(6)
    search.setGradientDescentIterations(8)
    flow = _blur(search.calc(target, moving, None), _WARP_SIGMA)  # type: ignore[call-overload]
    return cv2.remap(moving, _GRID + flow, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    width = 2 * round(2.5 * sigma) + 1
    return cv2.GaussianBlur(image, (width, width), sigma)

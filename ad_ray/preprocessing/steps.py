"""The image steps of a recipe, which turn each of a view's images into a network's input."""

from collections.abc import Callable, Mapping, Sequence

import cv2
import numpy as np

from ad_ray.errors import UserError
from ad_ray.preprocessing.view_registry import get_view
from ad_ray.recipes.schema import Preprocessing

# Part of every cache key: raise it when a reader, a view or a step gives other pixels.
PIXELS_VERSION = 2
THUMBNAIL = Preprocessing(height=64, width=64)  # For finding subjects, and for the input check.
FULL_SIZE = Preprocessing(height=208, width=176)  # It leaves a volume's axial slices as they are.

# Filter widths are in pixels of the papers' 176-wide scans, and scale with the image.
_REFERENCE_WIDTH = 176
_BACKGROUND = 0.04  # Of the highest grey level.
_MIDDLE, _BRIGHT = 155, 225  # About those of the papers' scans.
_RESIZE = "resize"  # It comes last, unless a recipe lists it earlier.


def _gaussian(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma * image.shape[1] / _REFERENCE_WIDTH)


def _segment(image: np.ndarray) -> np.ndarray:
    """Keeps the tissue above Otsu's threshold, with the mask's edges smoothed."""
    _, mask = cv2.threshold(image, 0, 1, cv2.THRESH_BINARY | cv2.THRESH_OTSU)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))
    return image * cv2.morphologyEx(mask, cv2.MORPH_CLOSE, kernel)


def _k_means_mask(image: np.ndarray) -> np.ndarray:
    """Keeps the brighter of two clusters of HSV's V, which in a grey image is the grey level."""
    values = image.reshape(-1, 1).astype(np.float32)
    start = (values > values.mean()).astype(np.int32)  # Not random: a file has one tensor.
    until = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_MAX_ITER, 100, 0.2
    _, cluster, centres = cv2.kmeans(values, 2, start, until, 1, cv2.KMEANS_USE_INITIAL_LABELS)
    return image * (cluster.reshape(image.shape) == centres.argmax())


def _circular_crop(image: np.ndarray) -> np.ndarray:
    height, width = image.shape
    mask = np.zeros_like(image)
    cv2.circle(mask, (width // 2, height // 2), min(height, width) // 2, (1,), cv2.FILLED)
    return image * mask


def _standard_contrast(image: np.ndarray) -> np.ndarray:
    """Undoes any gain and gamma, by moving two quantiles of the tissue to fixed grey levels."""
    counts = np.bincount(image.ravel(), minlength=256)
    counts[: 1 + int(_BACKGROUND * image.max())] = 0
    if not counts.any():
        return image
    # Between grey levels, since one whole level would move the gamma by several percent.
    middle, bright = np.interp([0.5, 0.95], np.cumsum(counts) / counts.sum(), np.arange(256) + 0.5)
    gamma = np.clip(np.log(_MIDDLE / _BRIGHT) / min(np.log(middle / bright), -1e-3), 1 / 3, 3)
    levels = _BRIGHT * (np.arange(256) / bright) ** gamma
    return cv2.LUT(image, levels.clip(0, 255).round().astype(np.uint8))


_STEPS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "denoise": lambda image: cv2.medianBlur(image, 3),
    "segment": _segment,
    "k-means-mask": _k_means_mask,
    "blur": lambda image: _gaussian(image, 1),
    "standard-contrast": _standard_contrast,
    "circular-crop": _circular_crop,
    "ben-graham": lambda image: cv2.addWeighted(image, 4, _gaussian(image, 10), -4, 128),
}


def check_preprocessing(settings: Preprocessing) -> None:
    """Refuse a view or a step that does not exist."""
    get_view(settings.view)
    for step in settings.steps:
        if step not in (*_STEPS, _RESIZE):
            raise UserError(
                f"There is no preprocessing step '{step}'. "
                f"The steps are {', '.join(_STEPS)} and {_RESIZE}."
            )


def network_inputs(
    images: Mapping[str, Sequence[np.ndarray]], settings: Preprocessing
) -> list[np.ndarray]:
    """Preprocess a scan's images in the view that `settings` names. `images` is by view."""
    return [preprocess(image, settings) for image in images[settings.view]]


def preprocess(image: np.ndarray, settings: Preprocessing) -> np.ndarray:
    """Apply the steps to one uint8 image, and resize it to (settings.height, settings.width)."""
    # Shrinking a large export first bounds the filters' cost.
    if settings.steps and max(image.shape) > 512:
        image = _resize(image, *(max(1, side * 512 // max(image.shape)) for side in image.shape))
    size = settings.height, settings.width
    for step in settings.steps:
        image = _resize(image, *size) if step == _RESIZE else _STEPS[step](image)
    return _resize(image, *size)


def _resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    shrinking = height <= image.shape[0] and width <= image.shape[1]
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=method)

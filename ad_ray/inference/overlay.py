"""Slices under their evidence, with a colour key."""

from collections.abc import Sequence

import cv2
import numpy as np

KEY_HEIGHT = 30
_SIDE, _LEAST_WIDTH = 256, 160
_FOR, _AGAINST = np.array([30, 40, 255]), np.array([255, 130, 20])  # Red and blue, as BGR.
_MOST_OPACITY = 0.8
_FULL_COLOUR = 0.998  # A quantile of the evidence, so that one cell does not set the scale.


def overlays(images: Sequence[np.ndarray], layers: Sequence[np.ndarray]) -> list[bytes]:
    """Draw each image under its evidence, as a PNG. All share one colour scale.

    Each layer is (images, height, width), of any height and width. The layers are added up.
    """

    def evidence(number: int) -> np.ndarray:
        shape = images[number].shape
        size = [max(1, side * _SIDE // max(shape)) for side in shape[::-1]]
        return sum((cv2.resize(layer[number], size) for layer in layers), np.zeros(size[::-1]))

    numbers = range(len(images))
    scale = max(np.quantile(np.abs(evidence(number)), _FULL_COLOUR) for number in numbers) or 1
    return [_picture(images[number], evidence(number) / scale) for number in numbers]


def _picture(image: np.ndarray, evidence: np.ndarray) -> bytes:
    grey = cv2.resize(image, evidence.shape[::-1], interpolation=cv2.INTER_AREA)
    margin = max(0, _LEAST_WIDTH - grey.shape[1] + 1) // 2
    coloured = np.pad(_tinted(grey, evidence), ((0, 0), (margin, margin), (0, 0)))
    return cv2.imencode(".png", np.vstack([coloured, _key(coloured.shape[1])]))[1].tobytes()


def _tinted(grey: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    opacity = _MOST_OPACITY * np.minimum(np.abs(evidence), 1)[..., None]
    colour = np.where(evidence[..., None] > 0, _FOR, _AGAINST)
    return ((1 - opacity) * grey[..., None] + opacity * colour).astype(np.uint8)


def _key(width: int) -> np.ndarray:
    key, font = np.zeros((KEY_HEIGHT, width, 3), np.uint8), (cv2.FONT_HERSHEY_SIMPLEX, 0.4)
    key[2:12] = _tinted(np.full((1, width), 128), np.linspace(-1, 1, width)[None])
    for text, place in (("against", 0), ("evidence", 0.5), ("for", 1)):
        left = 3 + round(place * (width - 6 - cv2.getTextSize(text, *font, 1)[0][0]))
        cv2.putText(key, text, (left, KEY_HEIGHT - 5), *font, (255, 255, 255), 1, cv2.LINE_AA)
    return key

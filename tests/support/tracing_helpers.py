"""Copies as an augmented data set holds them."""

import cv2
import numpy as np

from ad_ray.data.identity.tracing import TRACING
from ad_ray.preprocessing.steps import preprocess

SHAPE = TRACING.height, TRACING.width


def augmented(image, rng):
    """Flipped, turned, zoomed, shifted, warped and relit, on grey that is padded with black."""
    image = image[:: rng.choice([1, -1]), :: rng.choice([1, -1])]
    turn = cv2.getRotationMatrix2D((48, 48), rng.uniform(-20, 20), rng.uniform(0.95, 1.15))
    places = np.dstack(np.indices(SHAPE)[::-1]) @ turn[:, :2].T + turn[:, 2] + rng.uniform(-4, 4, 2)
    places += cv2.resize(rng.normal(0, 1.2, (4, 4, 2)), SHAPE, interpolation=cv2.INTER_CUBIC)
    light = cv2.remap(image / np.float32(255), places.astype(np.float32), None, cv2.INTER_LINEAR)
    light = 200 * light ** rng.uniform(0.7, 1.4) + rng.uniform(0, 50)
    return preprocess(np.pad(light.astype(np.uint8), ((3, 3), (0, 0))), TRACING)

"""A control that learns nothing: each test image takes the label of the closest training image."""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from ad_ray.data.split import Split


def nearest_neighbour_logits(images: np.ndarray, split: Split, classes: int) -> np.ndarray:
    """Return (test rows, classes), with 1 for the nearest training image's class and else 0.

    Averaged over a subject's slices, these count as votes.
    """
    pixels = images.reshape(len(images), -1).astype(np.float32)
    model = KNeighborsClassifier(1).fit(pixels[split.training], split.label[split.training])
    return np.eye(classes)[model.predict(pixels[split.test])]

"""Is this image like the slices that the model was trained on?

Three numbers are taken from its thumbnail: the Mahalanobis distance of its layout from the training
slices' (probabilistic PCA), its roughness and its brightness. Training people set their limits.
"""

from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ad_ray.errors import UserError

_SIDE = 32
_COMPONENTS = 20
_MOST_SLICES = 8000
_GROUPS = 5
# The limits lie this far beyond all but the oddest of the training slices, which may be mistakes.
_ODDEST, _DISTANCE_MARGIN, _ROUGHNESS_MARGIN = 0.005, 1.25, 1.6
# Decoding 16 bits can halve the brightness. Much darker, and tissue passes for background.
_DARKNESS_MARGIN = 2.2
# The background never varies in training; without a floor, any ringing in it would look foreign.
_LEAST_SPREAD = 0.25


class _Layouts(NamedTuple):
    mean: np.ndarray
    spread: np.ndarray
    components: np.ndarray
    variances: np.ndarray  # Of each component, and then of each remaining direction.

    @classmethod
    def fit(cls, layouts: np.ndarray) -> "_Layouts":
        from sklearn.utils.extmath import randomized_svd  # Only now: serving never needs it.

        mean, spread = layouts.mean(axis=0), layouts.std(axis=0)
        spread = np.maximum(spread, max(1e-3, _LEAST_SPREAD * np.sqrt(np.mean(spread**2))))
        standard = (layouts - mean) / spread
        count = max(1, min(_COMPONENTS, len(layouts) // 4))
        _, singular, components = randomized_svd(standard, count, random_state=0)
        rest = (np.sum(standard**2) - np.sum(singular**2)) / (len(mean) - count)
        variances = np.append(singular**2, rest) / len(layouts)
        return cls(mean, spread, components, np.maximum(variances, 1e-3))

    def distance(self, layouts: np.ndarray) -> np.ndarray:
        standard = (layouts - self.mean) / self.spread
        along = (standard @ self.components.T) ** 2
        rest = np.abs((standard**2).sum(axis=1) - along.sum(axis=1)) / self.variances[-1]
        return np.sqrt(((along / self.variances[:-1]).sum(axis=1) + rest) / len(self.mean))


def _measure(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Layouts and roughness, neither of which changes with the scanner's gain, and brightness."""
    images = thumbnails.astype(np.float32)
    brightness = np.sqrt((images**2).mean(axis=(1, 2)))
    images /= np.maximum(brightness, 1e-3)[:, None, None]
    corners = [images[:, row::2, column::2] for row in (0, 1) for column in (0, 1)]
    layouts = np.reshape(sum(corners), (len(images), _SIDE**2)) / 4
    steps = np.abs(corners[0] - corners[1]) + np.abs(corners[0] - corners[2])
    return layouts, steps.mean(axis=(1, 2)), brightness


@dataclass(frozen=True)
class InputCheck:
    layouts: _Layouts
    farthest: float
    smoothest: float
    roughest: float
    darkest: float

    @classmethod
    def fit(cls, thumbnails: np.ndarray, person: np.ndarray) -> "InputCheck":
        """The distance's limit is set on people whom the layout model did not see."""
        rows = np.random.default_rng(0).permutation(len(person))[:_MOST_SLICES]
        layouts, roughness, brightness = _measure(thumbnails[rows])
        group = np.unique(person[rows], return_inverse=True)[1] % _GROUPS
        unseen = np.empty(len(rows))
        for held in (group == number for number in np.unique(group)):
            unseen[held] = _Layouts.fit(layouts[~held]).distance(layouts[held])
        farthest = float(np.quantile(unseen, 1 - _ODDEST)) * _DISTANCE_MARGIN
        return cls(
            _Layouts.fit(layouts[unseen <= farthest]),
            farthest,
            float(np.quantile(roughness, _ODDEST)) / _ROUGHNESS_MARGIN,
            float(np.quantile(roughness, 1 - _ODDEST)) * _ROUGHNESS_MARGIN,
            float(np.quantile(brightness, _ODDEST)) / _DARKNESS_MARGIN,
        )

    def objection(self, thumbnail: np.ndarray) -> str:
        """Empty for a familiar image."""
        layout, (roughness,), (brightness,) = _measure(thumbnail[None])
        if self.layouts.distance(layout)[0] > self.farthest:
            return (
                "the image is unlike the slices that this model was trained on. It needs the same "
                "plane, orientation, framing and contrast, and the skull removed if theirs was"
            )
        for how, is_so in (
            ("darker", brightness < self.darkest),
            ("smoother", roughness < self.smoothest),
            ("noisier", roughness > self.roughest),
        ):
            if is_so:
                return f"the image is far {how} than the slices that this model was trained on"
        return ""

    def to_bytes(self) -> bytes:
        arrays = asdict(self)
        arrays |= arrays.pop("layouts")._asdict()
        return save({name: np.array(a, np.float32, order="C") for name, a in arrays.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> "InputCheck":
        try:
            arrays = load(content)
            layouts = _Layouts(*(arrays.pop(name) for name in _Layouts._fields))
            return cls(layouts, **{name: float(limit) for name, limit in arrays.items()})
        except (SafetensorError, KeyError, TypeError) as error:
            raise UserError("The model's input check is damaged.") from error

"""Is this image like the slices that the model was trained on, and if not, in what way?

The layout, outline and appearance of its thumbnail have limits that the training subjects set.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ad_ray.errors import UserError
from ad_ray.inference.appearance import (
    Appearance,
    appearance_of,
    outline_of,
    rim_brightness,
    unevenness_of,
)
from ad_ray.inference.layout import Layouts, layouts_of
from ad_ray.inference.one_subject import OneSubject

_MOST_SLICES = 8000
_GROUPS = 5
# The limits lie beyond all but the oddest of the training slices, which may be mistakes.
_ODDEST, _DISTANCE_MARGIN = 0.005, 1.25
_GAMMA_MARGIN = 1.45  # A little beyond the altered copies that the default recipes train on.
_HARDLY_EVER = 0.01
_FEWEST_IN_A_STACK = 8
_THINNEST_SKULL = 0.04
_DIMMEST_BRAIN_RIM = 0.57  # Stripped cohorts have 0.68 to 0.86, and whole heads about 0.46.
_FLAT_HISTOGRAM = 0.011  # Equalised slices are at about 0.005, and others at about 0.1.
_LEAST_LIKENESS = 0.4  # A correlation with the mean layout, which heads in any plane reach.
# Format 2 limited only these. Each has its name there.
_FORMAT_2_LIMITS = {
    "smoothest": "least_roughness",
    "roughest": "most_roughness",
    "darkest": "least_brightness",
}

_UNLIKE = "the image is unlike the slices that this model was trained on: "
_ORIGINAL = "Export it from the original scan"
_CAUSES = {
    "least_brightness": f"it is blank, or far darker. {_ORIGINAL}, over the full range of greys",
    "most_background": "its background is not as dark, which shows noise or raised black levels. "
    f"{_ORIGINAL}, with a black background",
    "most_skull": "it has a skull, and theirs had none. Strip the skull and align the brain as "
    "theirs were",
    "least_skull": "it has no skull, and theirs had one. Give the scan from before it was stripped",
    "most_clipping": "its brightest tissue is clipped to one grey. "
    f"{_ORIGINAL}, with a wider window",
    "least_contrast": "its contrast is harsher, with darker middle greys. "
    f"{_ORIGINAL}, with no gamma or narrow window",
    "most_contrast": "its contrast is flatter, with lighter middle greys. "
    f"{_ORIGINAL}, with no gamma or equalisation",
    "least_sharpness": f"it is far more blurred. {_ORIGINAL}, at full size and with no smoothing",
    "least_roughness": f"it is far smoother. {_ORIGINAL}, at full size and with no smoothing",
    "most_sharpness": f"it is far sharper or noisier. {_ORIGINAL}, with no sharpening",
    "most_roughness": f"it is far noisier. {_ORIGINAL}, or use a cleaner one",
}
_EQUALISED = f"its histogram was equalised. {_ORIGINAL}, with no equalisation"
_NEGATIVE = "it is a negative. Invert it, so that the background is black"
_NO_BRAIN = "it does not look like a brain on a black background. Give a slice of a T1 scan"
_FRAMING = "the brain is framed differently. Align, crop and scale it as theirs were"
_PLANE = (
    "it shows another plane or level of the brain. Cut the scan in their plane and at their levels"
)
_TISSUE = (
    "the outline is right, but not the contrast within it. Give the same kind of scan as theirs"
)
_UNALIGNED = (
    "the brain is not aligned as those that this model was trained on. Register the scan to the "
    "same template as theirs"
)
_TURN = "it is {}. Turn it to lie as theirs do"
_UNDOINGS: tuple[tuple[str, Callable[[np.ndarray], np.ndarray]], ...] = (
    (_CAUSES["least_contrast"], lambda image: 255 * (image / 255) ** 0.5),
    (_CAUSES["most_contrast"], lambda image: 255 * (image / 255) ** 2),
    (_TURN.format("upside down"), np.flipud),
    (_TURN.format("turned a quarter to the right"), np.rot90),
    (_TURN.format("turned a quarter to the left"), lambda image: np.rot90(image, -1)),
)


@dataclass(frozen=True)
class InputCheck:
    """What the training slices look like, and how far a new one may differ."""

    layouts: Layouts
    limits: dict[str, float]
    inside: np.ndarray | None  # For each pixel, the share of the slices whose outline holds it.
    one_subject: OneSubject | None

    @classmethod
    def fit(
        cls, thumbnails: np.ndarray, subject: np.ndarray, originals: Sequence[np.ndarray] = ()
    ) -> "InputCheck":
        """Set the limits from the training slices.

        Those of the layout and the outline are cross-validated over subjects.

        Args:
            thumbnails: uint8 (slices, 64, 64).
            subject: Each slice's subject number.
            originals: Some of the slices at full size.
        """
        rows = np.random.default_rng(0).permutation(len(subject))[:_MOST_SLICES]
        sample = thumbnails[rows]
        layouts, outlines = layouts_of(sample), np.array(list(map(outline_of, sample)))
        group = np.unique(subject[rows], return_inverse=True)[1] % _GROUPS
        distance, misfit = np.empty((2, len(rows)))
        for held in (group == number for number in np.unique(group)):
            distance[held] = Layouts.fit(layouts[~held]).distance(layouts[held])
            misfit[held] = _misfit(outlines[held], outlines[~held].mean(axis=0))
        farthest = float(np.quantile(distance, 1 - _ODDEST)) * _DISTANCE_MARGIN
        usual = distance <= farthest
        looks = list(map(appearance_of, sample[usual], outlines[usual]))
        of_subjects = [np.median(misfit[subject[rows] == one]) for one in np.unique(subject[rows])]
        limits = {
            "farthest": farthest,
            "median_skull": np.median([one.skull for one in looks]),
            "most_misfit": 2 * np.quantile(misfit[usual], 1 - _ODDEST) + 0.015,
            "most_median_misfit": 2 * np.quantile(of_subjects, 1 - _ODDEST) + 0.004,
            **_limits(*(Appearance(*one) for one in np.quantile(looks, [_ODDEST, 1 - _ODDEST], 0))),
        }
        if len(originals):  # Lower where they are themselves equalised.
            limits["least_unevenness"] = min(_FLAT_HISTOGRAM, _unevenness(originals) / 2.5)
        inside = outlines[usual].mean(axis=0)
        return cls(Layouts.fit(layouts[usual]), limits, inside, OneSubject.fit(thumbnails, subject))

    @property
    def expects_skull(self) -> bool:
        """Whether the training slices show the skull."""
        if "median_skull" not in self.limits:  # Format 2, whose mean slice still shows dark bone.
            mean = self.layouts.mean_image.astype(np.float32)
            return rim_brightness(cv2.resize(mean, None, fx=2, fy=2)) < _DIMMEST_BRAIN_RIM
        return bool(self.limits["median_skull"] > 2 * _THINNEST_SKULL)

    def objection(self, thumbnail: np.ndarray) -> str:
        """Say why a thumbnail is refused and what to do about it, or else return ""."""
        outline = outline_of(thumbnail)
        exceeded = list(self._exceeded(appearance_of(thumbnail, outline)))
        if not exceeded and self._lies_right(thumbnail, outline):
            return ""
        return _UNLIKE + self._cause(thumbnail, outline, exceeded)

    def objection_to_stack(self, thumbnails: np.ndarray) -> str:
        """Say why one subject's thumbnails are refused together, or else return "".

        A misalignment too small to refuse one slice for shows in the median of many.
        """
        if self.inside is None or len(thumbnails) < _FEWEST_IN_A_STACK:
            return ""
        misfit = np.median([self._misfit_either_way(outline_of(one)) for one in thumbnails])
        return _UNALIGNED if misfit > self.limits["most_median_misfit"] else ""

    def objection_to_originals(self, images: Sequence[np.ndarray]) -> str:
        """Say why slices at full size are refused, or else return "".

        Histogram equalisation moves an answer, but hardly shows in thumbnails.
        """
        is_flat = _unevenness(images) < self.limits.get("least_unevenness", 0)
        return _UNLIKE + _EQUALISED if is_flat else ""

    def _exceeded(self, appearance: Appearance) -> Iterator[str]:
        for name in filter(self.limits.__contains__, _CAUSES):
            side, measure = name.split("_")
            value, limit = getattr(appearance, measure), self.limits[name]
            if value < limit if side == "least" else value > limit:
                yield name

    def _lies_right(self, thumbnail: np.ndarray, outline: np.ndarray) -> bool:
        distance = self.layouts.distance(layouts_of(thumbnail[None]))[0]
        return distance <= self.limits["farthest"] and self._outline_fits(outline)

    def _outline_fits(self, outline: np.ndarray) -> bool:
        return self.inside is None or self._misfit_either_way(outline) <= self.limits["most_misfit"]

    def _misfit_either_way(self, outline: np.ndarray) -> float:
        assert self.inside is not None
        return _misfit(np.stack([outline, outline[:, ::-1]]), self.inside).min()

    def _cause(self, image: np.ndarray, outline: np.ndarray, exceeded: list[str]) -> str:
        """Tries to undo each likely cause; the one whose undoing makes the image pass is named."""

        def passes(changed: np.ndarray, in_appearance_too: bool = False) -> bool:
            own = outline_of(changed := np.ascontiguousarray(changed))
            if in_appearance_too and any(self._exceeded(appearance_of(changed, own))):
                return False
            return self._lies_right(changed, own)

        if exceeded and "most_skull" not in exceeded and self._lies_right(image, outline):
            return _CAUSES[exceeded[0]]
        if passes(image.max() - image):
            return _NEGATIVE
        if "most_background" in exceeded:
            return _CAUSES["most_background"] if self._resembles_a_head(image) else _NO_BRAIN
        for cause, undo in _UNDOINGS:
            if passes(undo(image), in_appearance_too=True):
                return cause
        if exceeded:
            return _CAUSES[exceeded[0]]
        if passes(self._reframed(image, outline)):
            return _FRAMING
        if self.inside is not None and self._outline_fits(outline):
            return _TISSUE
        return _PLANE if self._resembles_a_head(image) else _NO_BRAIN

    def _resembles_a_head(self, image: np.ndarray) -> bool:
        usual = self.layouts.mean_image.astype(np.float32)
        small = cv2.resize(image, usual.shape, interpolation=cv2.INTER_AREA).astype(np.float32)
        return cv2.matchTemplate(small, usual, cv2.TM_CCOEFF_NORMED).item() >= _LEAST_LIKENESS

    def _reframed(self, image: np.ndarray, outline: np.ndarray) -> np.ndarray:
        """Moved and stretched, so that its outline has the usual centre and spread."""
        usual = cv2.resize(self.layouts.mean_image.astype(np.float32), image.shape)
        places = [np.argwhere(one)[:, ::-1] for one in (outline, usual > usual.max() / 4)]
        if not all(map(len, places)):
            return image
        scale = (places[1].std(axis=0) + 1e-3) / (places[0].std(axis=0) + 1e-3)
        shift = places[1].mean(axis=0) - scale * places[0].mean(axis=0)
        return cv2.warpAffine(image, np.column_stack([np.diag(scale), shift]), image.shape)

    def to_bytes(self) -> bytes:
        arrays = {**self.layouts._asdict(), **self.limits, "inside": self.inside}
        arrays |= self.one_subject._asdict() if self.one_subject else {}
        return save({name: np.array(a, np.float32, order="C") for name, a in arrays.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> "InputCheck":
        try:
            arrays: dict[str, Any] = load(content)
            layouts = Layouts(*map(arrays.pop, Layouts._fields))
            inside, has_subject = arrays.pop("inside", None), "least_gap" in arrays
            one_subject = OneSubject(*map(arrays.pop, OneSubject._fields)) if has_subject else None
            limits = {_FORMAT_2_LIMITS.get(k, k): float(limit) for k, limit in arrays.items()}
        except (SafetensorError, KeyError, TypeError) as error:
            raise UserError("The model's input check is damaged.") from error
        return cls(layouts, limits, inside, one_subject)


def _limits(low: Appearance, high: Appearance) -> dict[str, float]:
    """The margins admit what saving and resizing do, and refuse what moves an answer."""
    return {
        # Decoding 16 bits can halve the brightness. Much darker, and tissue passes for background.
        "least_brightness": low.brightness / 2.2,
        "least_roughness": low.roughness / 1.6,
        "most_roughness": high.roughness * 1.6,
        "least_sharpness": low.sharpness / 1.2,
        "most_sharpness": high.sharpness * 1.25,
        "least_contrast": low.contrast**_GAMMA_MARGIN,
        "most_contrast": high.contrast ** (1 / _GAMMA_MARGIN),
        "most_clipping": high.clipping * 2 + 0.1,
        "most_background": high.background * 1.6 + 0.013,
        "least_skull": low.skull / 2 - _THINNEST_SKULL,
        "most_skull": high.skull * 1.25 + _THINNEST_SKULL,
    }


def _unevenness(images: Sequence[np.ndarray]) -> float:
    spaced = images[:: max(1, len(images) // _FEWEST_IN_A_STACK)]
    return float(np.median(list(map(unevenness_of, spaced))))


def _misfit(outlines: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The area that lies where training heads hardly ever or nearly always do, over a head's."""
    odd = np.where(outlines, inside < _HARDLY_EVER, inside > 1 - _HARDLY_EVER)
    return odd.sum(axis=(1, 2)) / max(1, inside.sum())

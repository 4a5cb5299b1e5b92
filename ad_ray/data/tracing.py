"""Traces augmented copies to their originals, from pixels alone. A doubtful copy stays untraced."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ad_ray.data.alignment import framed, posed, texture, unit, vectors, warped_onto
from ad_ray.recipes.schema import Preprocessing

TRACING = Preprocessing(height=96, width=96)
UNTRACED = -1

_LEAST_MATCH = 0.88
_LEAST_MARGIN = 0.12
_COMPONENTS = 256
_SAMPLE_ROWS = 2000


class _Search(NamedTuple):
    degrees: tuple[int, ...]
    people: int


class _Match(NamedTuple):
    score: float
    row: int
    aligned: np.ndarray


_SEARCHES = (
    _Search((0,), 2),
    _Search((0, -6, 6, -12, 12, -18, 18, 180), 6),
    _Search(tuple(turn + tilt for turn in (0, 180) for tilt in range(-24, 25, 4)), 24),
)


class _Originals:
    def __init__(self, images: np.ndarray, person: np.ndarray) -> None:
        self.person = person
        self.textures = np.stack([texture(framed(image)) for image in images])
        sample = vectors(self.textures[:: 1 + len(images) // _SAMPLE_ROWS])
        _, strengths, components = randomized_svd(sample, _COMPONENTS, n_iter=2, random_state=0)
        # Damping the strong components plays down the anatomy that everyone shares.
        self.basis = components.T / np.sqrt(np.maximum(strengths, np.median(strengths)) + 1e-6)
        blocks = np.array_split(self.textures, 1 + len(images) // _SAMPLE_ROWS)
        self.keys = np.concatenate([self._keys(block) for block in blocks])

    def _keys(self, textures: np.ndarray) -> np.ndarray:
        return unit(vectors(textures) @ self.basis)

    def matches(self, views: np.ndarray, people: int) -> list[_Match]:
        """The likeliest people's likeliest slices, each aligned with; the best comes first."""
        similarity = self._keys(views) @ self.keys.T
        best, matches = similarity.max(axis=0), []
        while len(matches) < people and np.isfinite(best[row := int(best.argmax())]):
            best[self.person == self.person[row]] = -np.inf
            matches.append(self.match(views[similarity[:, row].argmax()], row))
        return sorted(matches, key=lambda match: -match.score)

    def match(self, view: np.ndarray, row: int) -> _Match:
        aligned = warped_onto(self.textures[row], view)
        first, second = vectors(np.stack([aligned, self.textures[row]]))
        return _Match(float(first @ second), row, aligned)


def _attempt(copy: np.ndarray, originals: _Originals, search: _Search) -> tuple[int, float, float]:
    views = [posed(copy, mirror, turn) for turn in search.degrees for mirror in (False, True)]
    matches = originals.matches(np.stack(views), search.people)
    # A copy that is roughly straightened finds its own slice, and its closest rivals.
    matches += originals.matches(matches[0].aligned[None], 2)
    best = max(matches, key=lambda match: match.score)
    person = originals.person
    rival = max((m.score for m in matches if person[m.row] != person[best.row]), default=0)
    return best.row, best.score, rival


def _source(image: np.ndarray, originals: _Originals) -> int:
    copy = texture(framed(image))
    for search in _SEARCHES:
        row, score, rival = _attempt(copy, originals, search)
        if score >= max(_LEAST_MATCH, rival + _LEAST_MARGIN):
            return row
    return UNTRACED


def trace(
    copies: np.ndarray,
    originals: np.ndarray,
    person: np.ndarray,
    on_progress: Callable[[float], None] = lambda _: None,
) -> np.ndarray:
    """Each copy's row in `originals`, or UNTRACED. `person` numbers each original's person."""
    sources = np.full(len(copies), UNTRACED)
    if len(copies) and len(originals):
        known = _Originals(originals, person)
        for number, copy in enumerate(copies):
            on_progress(number / len(copies))
            sources[number] = _source(copy, known)
    on_progress(1.0)
    return sources

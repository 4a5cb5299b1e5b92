"""Traces augmented copies to their originals, from pixels alone. A doubtful copy stays untraced."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ad_ray.data.identity.alignment import framed, posed, texture, unit, vectors, warped_onto
from ad_ray.recipes.schema import Preprocessing

TRACING = Preprocessing(height=96, width=96)
UNTRACED = -1

# Once aligned, most copies correlate with their originals at over 0.95. Strangers reach about 0.8
# in real scans and 0.6 in phantoms; where they are more alike than that, the margin refuses them.
_LEAST_MATCH = 0.85
_LEAST_MARGIN = 0.15
_COMPONENTS = 256
_BLOCK_ROWS = 2000


class _Search(NamedTuple):
    degrees: tuple[int, ...]  # Each is also tried mirrored, so 180 covers a vertical flip.
    subjects: int


class _Match(NamedTuple):
    score: float
    row: int
    aligned: np.ndarray


_ALL_TURNS = tuple(turn + tilt for turn in (0, 180) for tilt in range(-24, 25, 4))
_SEARCHES = _Search((-12, -6, 0, 6, 12), 2), _Search(_ALL_TURNS, 8)


class _Originals:
    def __init__(self, images: np.ndarray, subject: np.ndarray) -> None:
        self.subject = subject
        self.textures = np.stack([texture(framed(image)) for image in images])
        blocks = 1 + len(images) // _BLOCK_ROWS
        sample = vectors(self.textures[::blocks])
        _, strengths, components = randomized_svd(sample, _COMPONENTS, n_iter=2, random_state=0)
        # Damping the strong components plays down the anatomy that everyone shares.
        self.basis = components.T / np.sqrt(np.maximum(strengths, np.median(strengths)) + 1e-6)
        self.keys = np.concatenate([self._keys(b) for b in np.array_split(self.textures, blocks)])

    def matches(self, poses: np.ndarray, subjects: int) -> list[_Match]:
        """Aligns with the likeliest slice of each of the likeliest subjects, best first."""
        similarity = self._keys(poses) @ self.keys.T
        best = similarity.max(axis=0)
        matches: list[_Match] = []
        while len(matches) < subjects and np.isfinite(best[row := int(best.argmax())]):
            best[self.subject == self.subject[row]] = -np.inf
            matches.append(self._match(poses[similarity[:, row].argmax()], row))
        return sorted(matches, key=lambda match: -match.score)

    def _keys(self, textures: np.ndarray) -> np.ndarray:
        return unit(vectors(textures) @ self.basis)

    def _match(self, pose: np.ndarray, row: int) -> _Match:
        aligned = warped_onto(self.textures[row], pose)
        first, second = vectors(np.stack([aligned, self.textures[row]]))
        return _Match(float(first @ second), row, aligned)


def trace(
    copies: np.ndarray,
    originals: np.ndarray,
    subject: np.ndarray,
    on_progress: Callable[[float], None] = lambda _: None,
) -> np.ndarray:
    """Each copy's row in `originals`, or UNTRACED. `subject` numbers each original's subject.

    The row may be a neighbour of the slice that was copied. Progress goes from 0 to 1.
    """
    sources = np.full(len(copies), UNTRACED)
    if len(copies) and len(originals):
        known = _Originals(originals, subject)
        # One at a time, so that not even rounding depends on the other copies.
        for number, copy in enumerate(copies):
            on_progress(number / len(copies))
            sources[number] = _source(texture(framed(copy)), known)
    on_progress(1.0)
    return sources


def _source(copy: np.ndarray, originals: _Originals) -> int:
    for search in _SEARCHES:
        row, score, rival = _attempt(copy, originals, search)
        if score >= max(_LEAST_MATCH, rival + _LEAST_MARGIN):
            return row
    return UNTRACED


def _attempt(copy: np.ndarray, originals: _Originals, search: _Search) -> tuple[int, float, float]:
    """The best row, its score, and the best score of anyone else."""
    poses = [posed(copy, mirror, turn) for turn in search.degrees for mirror in (False, True)]
    matches = originals.matches(np.stack(poses), search.subjects)
    # Once roughly straightened, a copy finds its own slice and its closest rival.
    matches += originals.matches(matches[0].aligned[None], 2)
    best = max(matches, key=lambda match: match.score)
    subject = originals.subject
    rival = max((m.score for m in matches if subject[m.row] != subject[best.row]), default=0)
    return best.row, best.score, rival

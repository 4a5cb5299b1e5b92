"""How alike two slices are, once the anatomy that everyone shares is taken out."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.stats import median_abs_deviation
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

_BAND_SIGMAS = (0.5, 1.5)
_COMPONENT_CHOICES = (0, 2, 5, 10, 20, 40)
_PROBES = 600
_BLOCK_ROWS = 512


@dataclass(frozen=True)
class Signatures:
    individual: np.ndarray  # Unit rows: a dot product of two is their similarity.
    shared: np.ndarray  # Each slice's place on the leading components, which follow its level.


def signatures(thumbnails: np.ndarray) -> Signatures:
    detail = np.empty((len(thumbnails), thumbnails[0].size), np.float32)
    for row, thumbnail in enumerate(thumbnails):
        fine, coarse = (
            cv2.GaussianBlur(thumbnail.astype(np.float32), (0, 0), sigma) for sigma in _BAND_SIGMAS
        )
        detail[row] = (fine - coarse).ravel()
    detail = normalize(detail, copy=False)
    detail -= detail.mean(axis=0)
    spread = np.sqrt(np.einsum("ij,ij->j", detail, detail))
    detail = detail[:, spread >= 0.1 * spread.max()]  # The background only costs time.

    most = min(_COMPONENT_CHOICES[-1], max(1, len(detail) // 4))
    components = randomized_svd(detail, most, random_state=0)[2]
    shared = detail @ components.T
    count = _components_to_remove(detail, shared)
    detail -= shared[:, :count] @ components[:count]
    return Signatures(normalize(detail, copy=False), shared)


def probe_rows(count: int) -> np.ndarray:
    """An even sample of rows, enough to estimate a median."""
    return np.arange(0, count, max(1, count // _PROBES))


def _components_to_remove(detail: np.ndarray, shared: np.ndarray) -> int:
    """With few people the leading components are the people, so the count comes from the data."""
    probes = probe_rows(len(detail))
    products = detail[probes] @ detail.T
    energy = np.einsum("ij,ij->i", detail, detail)

    def separation(count: int) -> float:
        removed = shared[:, :count]
        norms = np.sqrt(np.maximum(energy - np.square(removed).sum(axis=1), 1e-12))
        similarity = (products - removed[probes] @ removed.T) / norms / norms[probes, None]
        similarity[np.arange(len(probes)), probes] = -1
        crowd = similarity[:, probes].ravel()
        crowd_top = np.median(crowd) + 5 * median_abs_deviation(crowd, scale="normal")
        return float(np.median(similarity.max(axis=1)) - crowd_top)

    return max((c for c in _COMPONENT_CHOICES if c <= shared.shape[1]), key=separation)


def similarities_to_others(
    vectors: np.ndarray, groups: np.ndarray, rows: np.ndarray
) -> Iterator[np.ndarray]:
    """`rows` against all vectors, with -1 inside a group; in blocks, to keep memory linear."""
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        similarity = vectors[block] @ vectors.T
        similarity[groups[block, None] == groups] = -1
        yield similarity


def nearest(vectors: np.ndarray, groups: np.ndarray, count: int) -> coo_array:
    """Each row's `count` most similar rows of other groups."""
    rows = np.arange(len(vectors))
    count = min(count, len(rows) - 1)
    columns, values = [], []
    for similarity in similarities_to_others(vectors, groups, rows):
        best = np.argpartition(similarity, -count, axis=1)[:, -count:].copy()
        columns.append(best)
        values.append(np.take_along_axis(similarity, best, axis=1))
    positions = rows.repeat(count), np.concatenate(columns).ravel()
    return coo_array((np.concatenate(values).ravel(), positions), shape=(len(rows), len(rows)))

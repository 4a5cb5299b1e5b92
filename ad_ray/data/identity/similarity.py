"""How alike two slices are, once the anatomy that everyone shares is taken out."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.stats import median_abs_deviation
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from ad_ray.data.identity.neighbours import search

_BAND_SIGMAS = (0.5, 1.5)
_COMPONENT_CHOICES = (0, 2, 5, 10, 20, 40)
_PROBES = 600
_LINKS_A_SLICE = 16
_MOST_OWN_ROWS = 64  # To look past. One huge group would otherwise mean comparing all pairs.


class Basis(NamedTuple):
    """What a set of slices have in common. With it, any other slice can be compared to them."""

    varies: np.ndarray  # Which pixels count.
    mean: np.ndarray
    components: np.ndarray

    def individual(self, thumbnails: np.ndarray) -> np.ndarray:
        """Reduce thumbnails to unit rows of their fine detail, less what the set has in common."""
        detail = _fine_detail(thumbnails)[:, self.varies] - self.mean
        return normalize(detail - detail @ self.components.T @ self.components, copy=False)


@dataclass(frozen=True)
class Signatures:
    """Each slice's fine detail, split into what is its own and what it shares with others."""

    individual: np.ndarray  # Unit rows: a dot product of two is their similarity.
    shared: np.ndarray  # Each slice's place on the leading components, which follow its level.
    basis: Basis


class Likeness:
    """The similarities among some thumbnails, computed when first needed.

    Exact copies count once: `first` is each distinct slice's first row, and `distinct` is each
    row's distinct slice.
    """

    def __init__(self, thumbnails: np.ndarray) -> None:
        # Sorting by content makes everything that follows independent of file order.
        as_bytes = thumbnails.reshape(len(thumbnails), -1).view(f"V{thumbnails[0].size}").ravel()
        _, self.first, self.distinct = np.unique(as_bytes, return_index=True, return_inverse=True)
        self.thumbnails = thumbnails

    @cached_property
    def signatures(self) -> Signatures:
        """The distinct slices' signatures."""
        return _signatures(self.thumbnails[self.first])

    @cached_property
    def links(self) -> coo_array:
        """Each distinct slice's similarity to its closest others."""
        return nearest(self.signatures.individual, np.arange(len(self.first)), _LINKS_A_SLICE)


def _fine_detail(thumbnails: np.ndarray) -> np.ndarray:
    detail = np.empty((len(thumbnails), thumbnails[0].size), np.float32)
    for row, thumbnail in enumerate(thumbnails):
        fine, coarse = (
            cv2.GaussianBlur(thumbnail.astype(np.float32), (0, 0), sigma) for sigma in _BAND_SIGMAS
        )
        detail[row] = (fine - coarse).ravel()
    return normalize(detail, copy=False)


def _signatures(thumbnails: np.ndarray) -> Signatures:
    detail = _fine_detail(thumbnails)
    detail -= (mean := detail.mean(axis=0))
    spread = np.sqrt(np.einsum("ij,ij->j", detail, detail))
    varies = spread >= 0.1 * spread.max()  # The background only costs time.
    detail = np.compress(varies, detail, axis=1)

    most = min(_COMPONENT_CHOICES[-1], max(1, len(detail) // 4))
    components = randomized_svd(detail, most, random_state=0)[2]
    shared = detail @ components.T
    count = _components_to_remove(detail, shared)
    detail -= shared[:, :count] @ components[:count]
    basis = Basis(varies, mean[varies], components[:count])
    return Signatures(normalize(detail, copy=False), shared, basis)


def probe_rows(count: int) -> np.ndarray:
    """Sample row numbers evenly, enough of them to estimate a median."""
    return np.arange(0, count, max(1, count // _PROBES))


def _components_to_remove(detail: np.ndarray, shared: np.ndarray) -> int:
    """With few subjects the leading components are the subjects, so the data sets the count."""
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


def best_of_other_groups(vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Find, for each of the `probe_rows`, its highest similarity outside its group, or -1."""
    probes = probe_rows(len(vectors))
    similarity = vectors[probes] @ vectors.T
    similarity[groups[probes, None] == groups] = -1
    return similarity.max(axis=1)


def nearest(vectors: np.ndarray, groups: np.ndarray, count: int) -> coo_array:
    """Link each row to its `count` most similar rows of other groups; -1 where too few exist."""
    rows, count = np.arange(len(vectors)), min(count, len(vectors) - 1)
    own = min(int(np.bincount(groups).max()), _MOST_OWN_ROWS)
    values, columns = search(vectors, vectors, count + own)
    values[groups[columns] == groups[:, None]] = -1
    best = np.argsort(-values, axis=1, kind="stable")[:, :count]
    values, columns = (np.take_along_axis(found, best, 1).ravel() for found in (values, columns))
    return coo_array((values, (rows.repeat(count), columns)), shape=(len(rows), len(rows)))

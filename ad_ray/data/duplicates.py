"""Images that repeat another, and each test image's closest training image."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ad_ray.data.neighbours import search
from ad_ray.data.similarity import Likeness

# Saved again or resized, a slice stays above this. Neighbours 1 mm apart stay below it.
NEAR = 0.97


class Pairs(NamedTuple):
    """Rows of images, the most similar pair first."""

    one: np.ndarray
    other: np.ndarray
    similarity: np.ndarray

    @classmethod
    def sorted(cls, one: np.ndarray, other: np.ndarray, similarity: np.ndarray) -> "Pairs":
        order = np.argsort(-similarity, kind="stable")
        return cls(one[order], other[order], similarity[order])


def exact_duplicates(likeness: Likeness) -> Pairs:
    """Each image whose pixels an earlier one has, with that one."""
    earliest = likeness.first[likeness.distinct]
    rows = np.flatnonzero(earliest != np.arange(len(earliest)))
    return Pairs(rows, earliest[rows], np.ones(len(rows)))


def near_duplicates(likeness: Likeness) -> tuple[Pairs, int]:
    """The pairs, and how many images could go without losing a picture."""
    links = likeness.links
    ends = np.sort([links.row, links.col], axis=0)[:, links.data > NEAR]
    (one, other), once = np.unique(ends, axis=1, return_index=True)
    similarity = links.data[links.data > NEAR][once]
    pictures = connected_components(coo_array((similarity, (one, other)), shape=links.shape))[0]
    pairs = Pairs.sorted(likeness.first[one], likeness.first[other], similarity)
    return pairs, len(likeness.first) - pictures


def closest_known(likeness: Likeness, asked: np.ndarray, known: np.ndarray) -> Pairs:
    """For each of the rows `asked`, the most similar of the rows `known`."""
    vectors = likeness.signatures.individual
    # An index's first candidate need not be the best one.
    values, rows = search(vectors[likeness.distinct[asked]], vectors[likeness.distinct[known]], 8)
    best = np.arange(len(asked)), values.argmax(axis=1)
    return Pairs.sorted(asked, known[rows[best]], values[best])

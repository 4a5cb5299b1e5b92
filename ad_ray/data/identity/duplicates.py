"""Images that repeat another, and each test image's closest training image."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ad_ray.data.identity.neighbours import search
from ad_ray.data.identity.similarity import Likeness

# In the papers' data a slice that is saved again, or smoothly resized to half its size or more,
# stays above 0.975, and no two of the 6,400 slices reach 0.94.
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

    def between(self, scan: np.ndarray) -> "Pairs":
        """Without the pairs within one volume, which are its neighbouring slices."""
        return Pairs(*(column[scan[self.one] != scan[self.other]] for column in self))

    def count_repeats(self, images: int) -> int:
        """How many images could go without losing a picture."""
        return int(images - len(np.unique(self.groups(images))))

    def groups(self, images: int) -> np.ndarray:
        graph = coo_array((self.similarity, (self.one, self.other)), shape=(images, images))
        return connected_components(graph, directed=False)[1]


def exact_duplicates(likeness: Likeness) -> Pairs:
    """Each image whose pixels an earlier one has, with that one."""
    earliest = likeness.first[likeness.distinct]
    rows = np.flatnonzero(earliest != np.arange(len(earliest)))
    return Pairs(rows, earliest[rows], np.ones(len(rows)))


def near_duplicates(likeness: Likeness) -> Pairs:
    links = likeness.links
    ends = np.sort([links.row, links.col], axis=0)[:, links.data > NEAR]
    (one, other), once = np.unique(ends, axis=1, return_index=True)
    similarity = links.data[links.data > NEAR][once]
    return Pairs.sorted(likeness.first[one], likeness.first[other], similarity)


def stand_ins(likeness: Likeness) -> np.ndarray:
    """For each image, the one row that stands for it and its duplicates."""
    pairs = near_duplicates(likeness)
    group = pairs.groups(len(likeness.distinct))
    sizes = np.bincount(group)
    # Duplicates all match each other. Very thin slices match only their neighbours, and are kept.
    all_match = np.bincount(group[pairs.one], minlength=len(sizes)) == sizes * (sizes - 1) // 2
    group = group[likeness.first]
    _, leader, member = np.unique(group, return_index=True, return_inverse=True)
    return np.where(all_match[group], likeness.first[leader[member]], likeness.first)[
        likeness.distinct
    ]


def closest_known(likeness: Likeness, asked: np.ndarray, known: np.ndarray) -> Pairs:
    """For each of the rows `asked`, the most similar of the rows `known`."""
    vectors = likeness.signatures.individual
    # An index's first candidate need not be the best one.
    values, rows = search(vectors[likeness.distinct[asked]], vectors[likeness.distinct[known]], 8)
    best = np.arange(len(asked)), values.argmax(axis=1)
    return Pairs.sorted(asked, known[rows[best]], values[best])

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
    """Pairs of images, by their rows, with the most similar pair first."""

    one: np.ndarray
    other: np.ndarray
    similarity: np.ndarray

    @classmethod
    def sorted(cls, one: np.ndarray, other: np.ndarray, similarity: np.ndarray) -> "Pairs":
        """Make pairs from arrays in any order."""
        order = np.argsort(-similarity, kind="stable")
        return cls(one[order], other[order], similarity[order])

    def between(self, scan: np.ndarray) -> "Pairs":
        """Keep the pairs of two different scans. `scan` names each image's scan."""
        one, other = scan[self.one], scan[self.other]
        differ = one != other
        return Pairs(*(column[differ] for column in self))

    def count_repeats(self, images: int) -> int:
        """Count how many of the images could be removed without losing a picture."""
        return int(images - len(np.unique(self.groups(images))))

    def groups(self, images: int) -> np.ndarray:
        """Number each of the images by the group that these pairs join it to."""
        graph = coo_array((self.similarity, (self.one, self.other)), shape=(images, images))
        return connected_components(graph, directed=False)[1]


def exact_duplicates(likeness: Likeness) -> Pairs:
    """Pair each image that repeats an earlier one's pixels with that one."""
    earliest = likeness.first[likeness.distinct]
    rows = np.flatnonzero(earliest != np.arange(len(earliest)))
    return Pairs(rows, earliest[rows], np.ones(len(rows)))


def near_duplicates(likeness: Likeness) -> Pairs:
    """Find the pairs of different images that are more similar than NEAR."""
    links = likeness.links
    ends = np.sort([links.row, links.col], axis=0)[:, links.data > NEAR]
    (one, other), once = np.unique(ends, axis=1, return_index=True)
    similarity = links.data[links.data > NEAR][once]
    return Pairs.sorted(likeness.first[one], likeness.first[other], similarity)


def representatives(likeness: Likeness) -> np.ndarray:
    """Return, for each image, the one row that stands for it and its duplicates."""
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
    """Pair each of the rows `asked` with the most similar of the rows `known`."""
    vectors = likeness.signatures.individual
    # An index's first candidate need not be the best one.
    values, rows = search(vectors[likeness.distinct[asked]], vectors[likeness.distinct[known]], 8)
    best = np.arange(len(asked)), values.argmax(axis=1)
    return Pairs.sorted(asked, known[rows[best]], values[best])

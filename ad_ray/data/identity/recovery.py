"""Recover subjects from pixels: neighbouring slices of one head chain together.

File names, file order and the number of slices a subject play no part. Labels only veto.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from sklearn.preprocessing import normalize

from ad_ray.data.identity.duplicates import representatives
from ad_ray.data.identity.pieces import find_pieces, in_separate_bands
from ad_ray.data.identity.similarity import Likeness, best_of_other_groups, nearest
from ad_ray.errors import UserError

_MIN_IMAGES = 8
_MIN_CONTRAST = 0.4  # Between a slice's typical neighbour and its typical closest stranger.
_MAX_PIECE_SHARE = 0.05
_TIP_REACH = 0.8
_HARMLESS_REPEATS = 0.05


class UnclearSubjectsError(UserError):
    """The pixels do not show reliably which slices belong together."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"The people cannot be told apart from the pixels: {reason}. A person split across "
            "folds would inflate every score. Give --labels, a CSV table with the columns "
            "path, label and subject."
        )


@dataclass(frozen=True)
class RecoveredSubjects:
    """Each image's subject, and the similarities by which they were told apart."""

    subject: np.ndarray  # A number an image.
    is_piece: np.ndarray  # An image: whether its group may be part of another subject.
    neighbour_similarity: float
    stranger_similarity: float
    threshold: float


def recover_subjects(likeness: Likeness, labels: np.ndarray) -> RecoveredSubjects:
    """Group images into subjects, or raise UnclearSubjectsError.

    `labels` has each image's class number. No gap is bridged between two classes.
    """
    if len(likeness.first) < _MIN_IMAGES:
        raise UnclearSubjectsError(f"there are only {len(likeness.first)} different images")
    kept, nearest_kept = np.unique(representatives(likeness), return_inverse=True)
    if len(kept) >= (1 - _HARMLESS_REPEATS) * len(likeness.first):
        return _chain_subjects(likeness, labels[likeness.first])
    # Many near duplicates would pass for the typical neighbour, and real neighbours for strangers.
    subjects = recover_subjects(Likeness(likeness.thumbnails[kept]), labels[kept])
    return replace(
        subjects, subject=subjects.subject[nearest_kept], is_piece=subjects.is_piece[nearest_kept]
    )


def _chain_subjects(likeness: Likeness, labels: np.ndarray) -> RecoveredSubjects:
    """`labels` are those of the distinct slices."""
    slices, links = likeness.signatures, likeness.links
    neighbour = float(np.median(links.max(axis=1).toarray()))
    stranger, stranger_spread = _stranger_level(slices.individual, _chains(links, 0.6 * neighbour))
    contrast = neighbour - stranger
    if stranger <= -1 or contrast < _MIN_CONTRAST:
        raise UnclearSubjectsError("the slices do not form separate runs of close neighbours")
    # Just clear of the strangers, so that a chain holds across a missing slice or two.
    threshold = stranger + float(np.clip(8 * stranger_spread, 0.25 * contrast, 0.4 * contrast))

    chains = _chains(links, threshold)
    bridges = _bridges(slices.individual, chains, labels, threshold + 0.08 * contrast)
    subject = _groups(chains + bridges)

    is_piece = find_pieces(slices, subject, chains)
    if is_piece.sum() > 1 + _MAX_PIECE_SHARE * len(is_piece):
        raise UnclearSubjectsError(
            f"{is_piece.sum():,} of the {len(is_piece):,} groups look like parts of a person, "
            "as happens when many slices are missing"
        )
    if in_separate_bands(slices.shared, subject, labels):
        raise UnclearSubjectsError("the groups cover separate levels of the brain")
    subject = subject[likeness.distinct]
    return RecoveredSubjects(subject, is_piece[subject], neighbour, stranger, threshold)


def _chains(links: coo_array, threshold: float) -> coo_array:
    """The strongest links above the threshold that make no loop, in both directions."""
    strong = links.data > threshold
    lengths = coo_array(
        (2 - links.data[strong], (links.row[strong], links.col[strong])), shape=links.shape
    )
    forest = minimum_spanning_tree(lengths.tocsr())
    return coo_array(forest + forest.T)


def _groups(graph: coo_array) -> np.ndarray:
    return connected_components(graph, directed=False)[1]


def _stranger_level(vectors: np.ndarray, rough_chains: coo_array) -> tuple[float, float]:
    """The median and spread of a slice's best match outside its own chain."""
    best = best_of_other_groups(vectors, _groups(rough_chains))
    # The lower side gives the spread: the upper one also holds the ends of broken chains.
    one_sigma_below, median = np.quantile(best, [0.159, 0.5])
    return float(median), float(median - one_sigma_below)


def _bridges(
    vectors: np.ndarray, chains: coo_array, labels: np.ndarray, threshold: float
) -> coo_array:
    """Links over longer gaps: chain ends that, continued in their direction, pick each other."""
    degree = np.bincount(chains.row, minlength=len(vectors))
    ends = np.flatnonzero(degree <= 1)
    previous = (chains.tocsr()[ends] > 0).astype(np.float32) @ vectors
    overlap = np.einsum("ij,ij->i", vectors[ends], previous)
    tips = normalize(vectors[ends] - _TIP_REACH * overlap[:, None] * previous)
    best = nearest(tips, _groups(chains)[ends], 1)
    mutual = best.col[best.col] == best.row
    agreed = mutual & (best.data > threshold) & (labels[ends] == labels[ends[best.col]])
    positions = ends[agreed], ends[best.col[agreed]]
    return coo_array((best.data[agreed], positions), shape=chains.shape)

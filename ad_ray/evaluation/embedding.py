"""Two-dimensional projections of a sample of the slices."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from ad_ray.data.folds import Cohort

_MOST_SLICES = 640
_MOST_SLICES_A_SUBJECT = 32
_COMPONENTS = 50


def sample_subjects(cohort: Cohort) -> np.ndarray:
    """Return the rows of a sample of whole subjects, taking the classes in turn.

    Whole subjects are needed to show that one subject's slices form a cluster.
    """
    rng = np.random.default_rng(cohort.seed)
    turn = np.empty(len(cohort.subject_label))
    for label in range(len(cohort.classes)):
        members = cohort.subject_label == label
        turn[members] = rng.permutation(members.sum())
    subjects = np.argsort(turn, kind="stable")[:_MOST_SLICES]
    rows = [np.flatnonzero(cohort.subject == p)[:_MOST_SLICES_A_SUBJECT] for p in subjects]
    return np.concatenate(rows)[:_MOST_SLICES]


def embed(images: np.ndarray) -> dict[str, np.ndarray]:
    """Project images of (rows, height, width) to points of (rows, 2), by PCA and by t-SNE."""
    pixels = images.reshape(len(images), -1).astype(np.float32) / 255
    reduced = PCA(min(_COMPONENTS, *pixels.shape), random_state=0).fit_transform(pixels)
    tsne = TSNE(perplexity=min(30, (len(images) - 1) / 3), max_iter=500, random_state=0)
    return {"PCA": reduced[:, :2], "t-SNE": tsne.fit_transform(reduced)}

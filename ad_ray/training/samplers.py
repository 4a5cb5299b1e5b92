"""Resample a pool of images, with imbalanced-learn or by augmentation.

imbalanced-learn is given an identity matrix in place of pixels, and a neighbour search that
looks at the pixels. Its answer then says which rows to blend and how, so every synthetic image
has known parents, and no pixels are made until a worker needs them.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from imblearn import over_sampling, under_sampling
from joblib import cpu_count
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_info

from ad_ray.data.split import NO_SYNTHETIC, Synthetic
from ad_ray.errors import UserError
from ad_ray.training.memory import reserve_memory

_NEIGHBOURS = 5  # imbalanced-learn's defaults.
_BORDER_NEIGHBOURS = 10

# The positions in the pool to train on, and the synthetic rows, which are numbered after the pool.
ResampledRows = tuple[np.ndarray, Synthetic]


class ChosenImages:
    """A view of some rows of an array. It copies nothing, and gives no access to other rows."""

    def __init__(self, images: np.ndarray, rows: np.ndarray) -> None:
        self._images, self._rows = images, rows

    def __getitem__(self, position: int) -> np.ndarray:
        return self._images[self._rows[position]]


@dataclass(frozen=True)
class Pool:
    """The rows that a sampler may see.

    Attributes:
        images: (rows, height, width) uint8.
        label: (rows,), positions in `classes`.
        classes: The classes' names, for messages.
    """

    images: np.ndarray | ChosenImages
    label: np.ndarray
    classes: list[str]
    seed: int

    def shortfalls(self) -> dict[int, int]:
        """Return, for each smaller class, how many images it has fewer than the largest."""
        counts = np.bincount(self.label)
        return {c: int(counts.max() - n) for c, n in enumerate(counts) if 0 < n < counts.max()}

    def plus(self, synthetic: Synthetic) -> ResampledRows:
        """Return every row of the pool, followed by these synthetic ones."""
        return np.arange(len(self.label) + len(synthetic.parent)), synthetic

    def pixels(self, rows: sparse.csr_matrix) -> np.ndarray:
        """Return the (rows, pixels) images that these rows of an identity matrix stand for."""
        # Floats: differences of uint8 wrap around.
        pixels = np.empty((rows.shape[0], self.images[0].size), np.float32)
        for row, position in zip(pixels, rows.indices, strict=True):
            row[:] = self.images[position].ravel()
        return pixels


class _PixelNeighbours(BaseEstimator):
    """A neighbour search that takes identity rows, and holds their pixels only as it searches."""

    def __init__(self, pixels: Callable[[Any], np.ndarray], n_neighbors: int) -> None:
        self.pixels, self.n_neighbors = pixels, n_neighbors

    def fit(self, rows: sparse.csr_matrix) -> None:
        self.rows_ = rows

    def _search(self, rows: sparse.csr_matrix) -> tuple[NearestNeighbors, np.ndarray]:
        known = self.pixels(self.rows_)
        asked = known if np.array_equal(rows.indices, self.rows_.indices) else self.pixels(rows)
        return NearestNeighbors(n_neighbors=self.n_neighbors).fit(known), asked

    def kneighbors(self, rows: sparse.csr_matrix, return_distance: bool) -> np.ndarray:
        search, asked = self._search(rows)
        return search.kneighbors(asked, return_distance=return_distance)

    def kneighbors_graph(self, rows: sparse.csr_matrix) -> sparse.csr_matrix:
        search, asked = self._search(rows)
        return search.kneighbors_graph(asked)


def _neighbours(pool: Pool, count: int = _NEIGHBOURS) -> _PixelNeighbours:
    # A function, because scikit-learn's clone would copy a bound method's pool.
    return _PixelNeighbours(lambda rows: pool.pixels(rows), count + 1)  # An image finds itself.


def keep(pool: Pool) -> ResampledRows:
    """Leave the rows as they are."""
    return pool.plus(NO_SYNTHETIC)


def _pick(sampler: Any, pool: Pool) -> np.ndarray:
    sampler.fit_resample(np.zeros((len(pool.label), 1)), pool.label)
    return sampler.sample_indices_


def random_over(pool: Pool) -> ResampledRows:
    """Repeat random images of the smaller classes until the classes are even."""
    repeats = _pick(over_sampling.RandomOverSampler(random_state=pool.seed), pool)[
        len(pool.label) :
    ]
    return pool.plus(Synthetic.copies_of(repeats, augmented=False))


def random_under(pool: Pool) -> ResampledRows:
    """Drop random images of the larger classes until the classes are even."""
    return _pick(under_sampling.RandomUnderSampler(random_state=pool.seed), pool), NO_SYNTHETIC


def smote(pool: Pool) -> ResampledRows:
    """Fill the smaller classes with blends of an image and a neighbour of its class."""
    return _blend(over_sampling.SMOTE(k_neighbors=_neighbours(pool)), pool, "")


def borderline_smote(pool: Pool) -> ResampledRows:
    """Blend as SMOTE does, starting only from images that are near another class."""
    border = min(_BORDER_NEIGHBOURS, len(pool.label) - 1)
    sampler = over_sampling.BorderlineSMOTE(
        k_neighbors=_neighbours(pool), m_neighbors=_neighbours(pool, border)
    )
    needs = f"at least half, but not all, of its {border} nearest neighbours in other classes"
    return _blend(sampler, pool, needs)


def adasyn(pool: Pool) -> ResampledRows:
    """Blend as SMOTE does, most often from images with many neighbours in other classes."""
    needs = f"another class among its {_NEIGHBOURS} nearest neighbours"
    return _blend(over_sampling.ADASYN(n_neighbors=_neighbours(pool)), pool, needs)


def search_bytes(pool: Pool, across_classes: bool) -> int:
    """Return the neighbour search's peak memory, reached at the largest class to be filled."""
    asked = max((int((pool.label == index).sum()) for index in pool.shortfalls()), default=0)
    if not asked:
        return 0
    held = asked + len(pool.label) * across_classes
    # Each of scikit-learn's threads has two float64 buffers of a whole chunk, however few the rows.
    buffered = _search_threads() * 2 * get_config()["pairwise_dist_chunk_size"]
    return pool.images[0].size * (4 * held + 8 * buffered)


def _search_threads() -> int:
    pools = [each["num_threads"] for each in threadpool_info() if each["user_api"] == "openmp"]
    most = max(pools, default=1)
    # As scikit-learn does: the variable overrules the count of cores.
    return most if os.getenv("OMP_NUM_THREADS") else min(most, cpu_count(only_physical_cores=True))


def _blend(sampler: Any, pool: Pool, needs: str) -> ResampledRows:
    across_classes = type(sampler) is not over_sampling.SMOTE
    height, width = pool.images[0].shape
    with reserve_memory(
        search_bytes(pool, across_classes),
        f"its search for neighbours in {len(pool.label):,} images of {height}×{width}",
        "Use a machine with more memory or a recipe with smaller images, or choose a strategy "
        "that needs none, such as --set imbalance=class-weights.",
    ):
        return _blend_classes(sampler, pool, needs)


def _blend_classes(sampler: Any, pool: Pool, needs: str) -> ResampledRows:
    """Fill one class at a time, so that an error can name the class, and what it `needs`."""
    identity = sparse.identity(len(pool.label), format="csr")
    blends = [identity[:0]]
    for index, lacking in pool.shortfalls().items():
        name, count = pool.classes[index], int((pool.label == index).sum())
        if count <= _NEIGHBOURS:
            raise UserError(f"{name} has {count} images to draw on, and needs {_NEIGHBOURS + 1}")
        sampler.set_params(sampling_strategy={index: count + lacking}, random_state=pool.seed)
        try:
            made = sampler.fit_resample(identity, pool.label)[0][len(pool.label) :]
        except RuntimeError:  # ADASYN's answer to an isolated class. Borderline-SMOTE makes none.
            made = identity[:0]
        except ValueError as error:
            if "No samples will be generated" not in str(error):
                raise
            continue  # ADASYN rounded a small shortfall down to nothing.
        if not made.shape[0]:
            raise UserError(
                f"none of the {count:,} {name} images has {needs}, so it cannot make the "
                f"{lacking:,} more that are needed"
            )
        blends.append(made)
    mixing = sparse.vstack(blends, format="csr")
    first, last = mixing.indptr[:-1], mixing.indptr[1:] - 1
    # The parent is the one that the blend is closer to.
    swap = mixing.data[first] < mixing.data[last]
    parent, partner = np.where(swap, last, first), np.where(swap, first, last)
    rows, share = mixing.indices, mixing.data[partner]
    return pool.plus(Synthetic(rows[parent], rows[partner], share, np.zeros(len(share), bool)))


def augment_minorities(pool: Pool) -> ResampledRows:
    """Fill the smaller classes with augmented copies of their images."""
    return pool.plus(even_copies(pool.label, pool.shortfalls(), pool.seed))


def even_copies(label: np.ndarray, wanted: dict[int, int], seed: int) -> Synthetic:
    """Describe `wanted[c]` augmented copies for each class c, spread evenly over its images."""
    rng = np.random.default_rng(seed)
    rows = [np.resize(rng.permutation(np.flatnonzero(label == c)), n) for c, n in wanted.items()]
    return Synthetic.copies_of(np.concatenate([NO_SYNTHETIC.parent, *rows]), augmented=True)

"""The AUC over pairs of nearly the same age, without listing the pairs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

WITHIN_YEARS = 3
_REACH = WITHIN_YEARS + 1e-9  # In floating point, 64.4 - 61.4 is just over 3.


class _Level(NamedTuple):
    """One size of block, and where each row that uses such a block falls in it."""

    order: np.ndarray  # The rows outside the class, by block and then by score.
    rows: np.ndarray  # Rows inside the class.
    start: np.ndarray  # This and the next two are places in `order`.
    below: np.ndarray
    not_above: np.ndarray
    sign: int


class MatchedPairs:
    """The pairs of one row inside a class and one outside it, within three years of age.

    Sorted by age, a row's partners are a range, which is the difference of two prefixes. Each
    prefix is a few blocks whose sizes are powers of two, as in a Fenwick tree. With every block
    sorted by score, counting the pairs takes n log n time and memory.
    """

    def __init__(self, is_class: np.ndarray, age: np.ndarray, score: np.ndarray) -> None:
        """Each argument has a value for each row. A higher score should mean the class."""
        self._inside, outside = np.flatnonzero(is_class), np.flatnonzero(~is_class)
        self._outside = outside[np.argsort(age[outside])]
        self._first, self._last = _range_near(age[self._outside], age[self._inside])
        rank = np.unique(score, return_inverse=True)[1]
        self._levels = [*self._blocks(self._last, rank, 1), *self._blocks(self._first, rank, -1)]

    def _blocks(self, prefix: np.ndarray, rank: np.ndarray, sign: int) -> Iterator[_Level]:
        for power in range(len(self._outside).bit_length()):
            keys = (np.arange(len(self._outside)) >> power) * len(rank) + rank[self._outside]
            order, uses = np.argsort(keys), (prefix >> power) % 2 == 1
            rows, block = self._inside[uses], (prefix[uses] >> power) - 1
            own = block * len(rank) + rank[rows]
            places = keys[order].searchsorted(own), keys[order].searchsorted(own, "right")
            yield _Level(self._outside[order], rows, block << power, *places, sign)

    def auc(self, weights: np.ndarray) -> np.ndarray:
        """Return the AUC for each column of `weights`, (rows, resamples); NaN if it has no pair."""
        passed = _running_sum(weights[self._outside])
        pairs = _dot(weights[self._inside], passed[self._last] - passed[self._first])
        twice_won = np.zeros(weights.shape[1])
        for level in self._levels:
            passed = _running_sum(weights[level.order])
            beaten = passed[level.below] + passed[level.not_above] - 2 * passed[level.start]
            twice_won += level.sign * _dot(weights[level.rows], beaten)
        return twice_won / 2 / np.where(pairs > 0, pairs, np.nan)


def has_partner(is_class: np.ndarray, age: np.ndarray) -> np.ndarray:
    """Tell for each row whether it is in any of the `MatchedPairs`."""
    found = np.zeros(len(age), bool)
    for side in (is_class, ~is_class):
        first, last = _range_near(np.sort(age[~side]), age[side])
        found[side] = last > first
    return found


def _range_near(ascending: np.ndarray, age: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return ascending.searchsorted(age - _REACH), ascending.searchsorted(age + _REACH, "right")


def _running_sum(weights: np.ndarray) -> np.ndarray:
    passed = np.zeros((len(weights) + 1, weights.shape[1]), weights.dtype)
    np.cumsum(weights, axis=0, out=passed[1:])
    return passed


def _dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", one, other, dtype=float)

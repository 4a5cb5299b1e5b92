"""Are these slices one subject's, and how many different ones are there?

One head's slices resemble each other unless they lie far apart. So two runs of slices that differ
as strangers' do, though they lie at the same levels of the brain, are two subjects'.
A "level" here is a height in the brain, from 0 to 1, and not the `level` of an answer.
"""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree, shortest_path
from scipy.spatial.distance import cdist

from ad_ray.data.limits import MAX_SLICES_A_REQUEST
from ad_ray.inference.appearance import detail_of, unit_rows
from ad_ray.inference.layout import layouts_of, without_gain

# Real neighbours at 1 mm reach 0.97, and copies with noise or another contrast exceed 0.99.
_COPY = 0.985
_MOST_SLICES, _MOST_OF_A_SUBJECT, _MOST_COMPARED = 8000, 256, 2000
_MOST_SUBJECTS, _PAIRS_TRIED = 200, 40
_GROUPS = 5
_RIDGE = 0.1
_EDGE = (0.05, 0.25)  # From background to tissue, as shares of the root mean square.
_SAME_LEVEL = 0.05  # Levels run from 0 to 1 over a subject's slices.
_UNLIKE, _LINKED, _LINK_MARGIN = 0.9, 0.999, 0.05  # Two quantiles of strangers' similarities.
# A subject's oddest pair of slices rarely borders a gap in a request, so far fewer are refused.
_ODDEST, _GAP_MARGIN = 0.02, 0.005


def count_different(thumbnails: np.ndarray) -> int:
    """Count the different slices, up to a request's limit.

    Copies count once, whatever their noise, size or contrast.
    """
    if len(thumbnails) == 1:
        return 1
    detail, left, count = detail_of(thumbnails), np.ones(len(thumbnails), bool), 0
    while left.any() and count < MAX_SLICES_A_REQUEST:
        left[first := left.argmax()] = False
        left &= detail @ detail[first] <= _COPY
        count += 1
    return count


def typical_count(thumbnails: np.ndarray, session: np.ndarray) -> float:
    """Return the median number of different slices in a session. `session` numbers each row's."""
    sessions = np.random.default_rng(0).permutation(session.max() + 1)[:_MOST_SUBJECTS]
    return float(np.median([count_different(thumbnails[session == one]) for one in sessions]))


class OneSubject(NamedTuple):
    """A test of whether slices are all one subject's, fitted to the training subjects."""

    mean_detail: np.ndarray
    level_weights: np.ndarray  # Of a regression from a slice's outline to its level.
    linked_from: float  # The similarity that joins two slices into one run.
    unlike_below: float
    least_gap: float  # From one subject's lower slice up to an unlike one. Errors can make it < 0.

    @classmethod
    def fit(cls, thumbnails: np.ndarray, subject: np.ndarray) -> "OneSubject | None":
        """Fit the test. None if too few subjects have several slices to show how heads vary."""
        stacks = [thumbnails[rows] for rows in _sample_subjects(subject)]
        if len(stacks) < _GROUPS:
            return None
        shapes, details = list(map(_shapes, stacks)), list(map(detail_of, stacks))
        mean_detail = np.concatenate(details).mean(axis=0)
        details = [unit_rows(one - mean_detail) for one in details]
        true_levels = _levels(stacks, shapes)
        weights, unseen = _regress(shapes, true_levels)

        strangers = _strangers(details, unseen)
        if not len(strangers):
            return None
        unlike, linked = np.quantile(strangers, [_UNLIKE, _LINKED])
        gaps = []
        for detail, true, level in zip(details, true_levels, unseen, strict=True):
            pairs = (detail @ detail.T < unlike) & (true[:, None] <= true)
            gaps += [(level - level[:, None])[pairs].min()] if pairs.any() else []
        # Where nobody's slices are ever unlike each other, any that are cannot be one subject's.
        gap = np.quantile(gaps, _ODDEST) - _GAP_MARGIN if gaps else _SAME_LEVEL
        return cls(mean_detail, weights, linked + _LINK_MARGIN, unlike, gap)

    def strangers(self, thumbnails: np.ndarray) -> tuple[int, int] | None:
        """Return the rows of two slices that are different subjects', if there are any."""
        rows = np.unique(np.linspace(0, len(thumbnails) - 1, _MOST_COMPARED).round().astype(int))
        detail = unit_rows(detail_of(thumbnails := thumbnails[rows]) - self.mean_detail)
        similarity = detail @ detail.T
        runs, run = connected_components(similarity > self.linked_from, directed=False)
        if runs == 1:
            return None
        level = _shapes(thumbnails) @ self.level_weights
        one, other = np.nonzero((similarity < self.unlike_below) & (run[:, None] != run))
        rise, gap = level[other] - level[one], np.full((runs, runs), np.inf)
        np.minimum.at(gap, (run[one], run[other]), rise)
        # Of one subject's two runs, either lies clear above the other.
        clash = np.maximum(gap, gap.T)[run[one], run[other]] < self.least_gap
        if not clash.any():
            return None
        closest = np.where(clash & (one < other), np.abs(rise), np.inf).argmin()
        return int(rows[one[closest]]), int(rows[other[closest]])

    def share_caught(self, thumbnails: np.ndarray, subject: np.ndarray) -> float:
        """Measure the share of pairs of subjects that `strangers` tells apart.

        It is low for unaligned slices, whose level in the brain is unknown.
        """
        pairs = pairwise(islice(_sample_subjects(subject), _PAIRS_TRIED + 1))
        return float(np.mean([bool(self.strangers(thumbnails[np.r_[pair]])) for pair in pairs]))


def _sample_subjects(subject: np.ndarray) -> Iterator[np.ndarray]:
    room = _MOST_SLICES
    for one in np.random.default_rng(0).permutation(np.flatnonzero(np.bincount(subject) > 1)):
        yield (rows := np.flatnonzero(subject == one)[:_MOST_OF_A_SUBJECT])
        if (room := room - len(rows)) <= 0:
            return


def _shapes(thumbnails: np.ndarray) -> np.ndarray:
    """Outlines follow the level. What lies inside them also follows age and disease."""
    edges = without_gain(thumbnails).clip(*_EDGE) - _EDGE[0]
    return layouts_of(edges + edges[:, :, ::-1])  # A mirrored slice has the same level.


def levels_in_stack(thumbnails: np.ndarray) -> np.ndarray:
    """Place each of a subject's slices in their chain of closest neighbours, from either end."""
    layouts = layouts_of(thumbnails)
    chain = minimum_spanning_tree(cdist(layouts, layouts) + 1e-3)
    steps = shortest_path(chain, directed=False, unweighted=True)
    return (from_end := steps[steps[0].argmax()]) / from_end.max()


def _levels(stacks: list[np.ndarray], shapes: list[np.ndarray]) -> list[np.ndarray]:
    """Each subject's levels, all the same way up."""
    levels = list(map(levels_in_stack, stacks))
    trends = np.array([(y - y.mean()) @ x for x, y in zip(shapes, levels, strict=True)])
    common = np.linalg.svd(trends, full_matrices=False)[2][0]
    common *= np.sign(common.sum()) or 1
    return [y if trend @ common > 0 else 1 - y for y, trend in zip(levels, trends, strict=True)]


def _regress(
    shapes: list[np.ndarray], levels: list[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """A ridge regression's weights, and each subject's levels from a fit to other subjects."""
    rows, targets = np.concatenate(shapes), np.concatenate(levels)
    rows, targets = rows - (centre := rows.mean(axis=0)), targets - targets.mean()
    group = np.repeat(np.arange(len(shapes)) % _GROUPS, list(map(len, shapes)))
    grams = [rows[group == g].T @ rows[group == g] for g in range(_GROUPS)]
    whole = np.array(grams, np.float64).sum(axis=0)
    whole += (_RIDGE * whole.diagonal().mean() + 1e-6) * np.eye(len(centre))
    fits = [
        np.linalg.solve(whole - gram, targets[group != g] @ rows[group != g])
        for g, gram in enumerate(grams)
    ]
    unseen = [(one - centre) @ fits[number % _GROUPS] for number, one in enumerate(shapes)]
    return np.linalg.solve(whole, targets @ rows), unseen


def _strangers(details: list[np.ndarray], levels: list[np.ndarray]) -> np.ndarray:
    """The similarities of different subjects' slices at the same level."""
    subject = np.repeat(np.arange(len(details)), list(map(len, details)))
    rows = np.random.default_rng(0).permutation(len(subject))[:_MOST_COMPARED]
    detail, level, subject = (
        np.concatenate(details)[rows],
        np.concatenate(levels)[rows],
        subject[rows],
    )
    pairs = (np.abs(level[:, None] - level) < _SAME_LEVEL) & (subject[:, None] < subject)
    return (detail @ detail.T)[pairs]

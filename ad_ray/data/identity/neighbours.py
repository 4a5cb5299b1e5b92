"""The most similar unit vectors: exactly for a few thousand, and through an index for more."""

import numpy as np

_MOST_EXACT = 8192
_BLOCK_ROWS = 512
# The index holds random projections, whose similarities are off by about 0.06. That is enough to
# tell a slice's neighbours from strangers, and its candidates are then compared in full.
_INDEX_DIMENSIONS = 256
# Each index misses other neighbours, so several shallow searches miss far fewer than a deep one.
_INDEXES = 3
_CELLS_SEARCHED = 24


def search(queries: np.ndarray, known: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Find for each query the `count` most similar rows of `known`.

    Both are unit rows. Returns their similarities and their rows, each as (queries, count), in no
    order.
    """
    count = int(min(count, len(known)))  # faiss takes no NumPy integer.
    if len(known) > _MOST_EXACT:
        return _search_indexes(queries, known, count)
    values, rows = np.empty((len(queries), count), np.float32), np.empty((len(queries), count), int)
    for start in range(0, len(queries), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        values[block], rows[block] = _highest(queries[block] @ known.T, count)
    return values, rows


def _highest(similarity: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    columns = np.argpartition(similarity, -count, axis=1)[:, -count:]
    return np.take_along_axis(similarity, columns, axis=1), columns


def _search_indexes(
    queries: np.ndarray, known: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Where too few are found, the similarity is -1."""
    rows = np.sort(np.hstack([_candidates(queries, known, count, n) for n in range(_INDEXES)]))
    rows[np.diff(rows, prepend=-1) == 0] = -1
    similarity: np.ndarray = np.full(rows.shape, -1, np.float32)
    for query, found, values in zip(queries, rows, similarity, strict=True):
        values[found >= 0] = known[found[found >= 0]] @ query
    values, columns = _highest(similarity, count)
    return values, np.take_along_axis(rows, columns, axis=1).clip(0)


def _candidates(queries: np.ndarray, known: np.ndarray, count: int, seed: int) -> np.ndarray:
    import faiss

    projection = np.random.default_rng(seed).standard_normal(
        (known.shape[1], _INDEX_DIMENSIONS), np.float32
    )
    known = known @ projection
    faiss.normalize_L2(known)
    cells = int(2 * np.sqrt(len(known)))
    index = faiss.index_factory(_INDEX_DIMENSIONS, f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(known)
    index.add(known)
    faiss.extract_index_ivf(index).nprobe = _CELLS_SEARCHED
    return index.search(queries @ projection, count)[1]

"""The most similar unit vectors: exactly for a few thousand, and through an index for more."""

import numpy as np

_MOST_EXACT = 8192
_BLOCK_ROWS = 512
# The index holds random projections, whose similarities are off by about 0.06. That is enough to
# tell a slice's neighbours from strangers, and its candidates are then compared in full.
_INDEX_DIMENSIONS = 256
_CELLS_SEARCHED = 48


def search(queries: np.ndarray, known: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the similarities and rows of `count` of `known`, in no order."""
    count = min(count, len(known))
    if len(known) > _MOST_EXACT:
        rows = _candidates(queries, known, count)
        values = np.array([known[found] @ one for one, found in zip(queries, rows, strict=True)])
        return np.where(rows < 0, -1, values), rows.clip(0)
    values, rows = np.empty((len(queries), count), np.float32), np.empty((len(queries), count), int)
    for start in range(0, len(queries), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        similarity = queries[block] @ known.T
        rows[block] = np.argpartition(similarity, -count, axis=1)[:, -count:]
        values[block] = np.take_along_axis(similarity, rows[block], axis=1)
    return values, rows


def _candidates(queries: np.ndarray, known: np.ndarray, count: int) -> np.ndarray:
    import faiss

    projection = np.random.default_rng(0).standard_normal(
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

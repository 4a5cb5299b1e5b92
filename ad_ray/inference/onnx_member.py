"""A member's fold models, run by ONNX Runtime, which needs no PyTorch in the process."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnxruntime
from safetensors.numpy import load

_PIXELS_AT_ONCE = 2**17  # Keeps a batch's maps in the CPU's cache, and the memory arena small.


class Graph(NamedTuple):
    """An ONNX model without its weights, which every fold fills in from its own file."""

    model: bytes
    weights: dict[str, str]  # From the graph's names to the file's.


class Graphs(NamedTuple):
    """The ONNX models of one member."""

    shared: Graph | None  # Frozen features, which are computed once for all folds.
    per_fold: Graph


class OnnxMember:
    """Runs all of a member's folds in ONNX Runtime. `weights` has each fold's file."""

    def __init__(self, graphs: Graphs, weights: Sequence[bytes], threads: int) -> None:
        self._shared = _session(graphs.shared, weights[0], threads) if graphs.shared else None
        self._folds = [_session(graphs.per_fold, fold, threads) for fold in weights]

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """uint8 (slices, height, width) to logits: (slices, folds, classes)."""
        size = max(1, _PIXELS_AT_ONCE // images[0].size)
        starts = range(0, len(images), size)
        return np.concatenate([self._every_fold(images[start : start + size]) for start in starts])

    def _every_fold(self, batch: np.ndarray) -> np.ndarray:
        if self._shared:
            (batch,) = self._shared.run(None, {"input": batch})
        return np.stack([fold.run(None, {"input": batch})[0] for fold in self._folds], axis=1)


def _session(graph: Graph, weights: bytes, threads: int) -> onnxruntime.InferenceSession:
    arrays = load(weights)
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(arrays[k]) for k in graph.weights.values()]
    options = onnxruntime.SessionOptions()
    options.add_external_initializers(list(graph.weights), values)
    options.intra_op_num_threads = threads
    # Each fold has its own threads, which would spin while the next fold needs their cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph.model, options, providers=["CPUExecutionProvider"])

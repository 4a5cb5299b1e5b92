"""Arrays that may be larger than memory."""

import math
import os
import tempfile

import numpy as np
from numpy.typing import DTypeLike

MOST_BYTES_IN_MEMORY = 2**31


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Allocate an uninitialised array, in memory or, if it is large, in a temporary file."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= MOST_BYTES_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # A full disk is then an error, and not a crash.
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))

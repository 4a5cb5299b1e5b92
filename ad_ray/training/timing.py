"""Time a piece of work on a CPU or a GPU."""

import time
from collections.abc import Callable

import torch

_SECONDS_TIMED = 0.3
_GPU_WARM_UP_CALLS = 5  # Until a training step's CUDA graph has been captured.


def seconds_per_call(work: Callable[[], object], device: torch.device) -> float:
    """Warm `work` up, then call it for a fraction of a second and return its mean time."""

    def finish() -> None:
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()

    for _ in range(_GPU_WARM_UP_CALLS if device.type == "cuda" else 1):
        finish()
    began, calls = time.monotonic(), 0
    while time.monotonic() - began < _SECONDS_TIMED:
        finish()
        calls += 1
    return (time.monotonic() - began) / calls

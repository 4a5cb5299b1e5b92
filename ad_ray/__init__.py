"""Alzheimer's classifiers for brain MRI, scored on subjects that they never saw."""

import os
from typing import TYPE_CHECKING

from ad_ray.api import audit, compare, evaluate, prepare, run, train
from ad_ray.api.model import Model, load
from ad_ray.api.results import Results
from ad_ray.errors import UserError
from ad_ray.process.imports import keeping_environment

if TYPE_CHECKING:
    from ad_ray.inference.answer import Answer

__all__ = [
    "Answer",
    "Model",
    "Results",
    "UserError",
    "audit",
    "compare",
    "evaluate",
    "load",
    "prepare",
    "run",
    "train",
]

# ONNX Runtime reports to Microsoft from the moment that it is imported, unless this is set.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        """`Answer` brings in SciPy and OpenCV, which would slow every command's start."""
        if name != "Answer":
            raise AttributeError(f"module 'ad_ray' has no attribute '{name}'")
        with keeping_environment():
            from ad_ray.inference.answer import Answer

        return Answer

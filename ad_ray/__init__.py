"""Alzheimer's classifiers for brain MRI, scored on people that they never saw."""

import os

from ad_ray.api import Model, Results, audit, evaluate, load, run, train
from ad_ray.errors import UserError

__all__ = ["Model", "Results", "UserError", "audit", "evaluate", "load", "run", "train"]

# ONNX Runtime reports to Microsoft from the moment that it is imported, unless this is set.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

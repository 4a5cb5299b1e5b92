"""Alzheimer's classifiers for brain MRI, scored on people that they never saw."""

import os

# ONNX Runtime reports to Microsoft from the moment that it is imported, unless this is set.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

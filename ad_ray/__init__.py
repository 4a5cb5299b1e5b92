"""Alzheimer's classifiers for brain MRI, scored on people that they never saw."""

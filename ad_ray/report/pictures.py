"""The parts of a report that need the scans."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class SliceImage(NamedTuple):
    png: bytes | None  # None where it could show a face.
    name: str
    subject: str
    label: str


class Example(NamedTuple):
    """One slice, or a pair to compare."""

    slices: list[SliceImage]
    caption: str


class EvidenceMap(NamedTuple):
    """A slice under the evidence for the model's answer."""

    png: bytes
    label: str
    answer: str
    probability: float


class Projections(NamedTuple):
    """A sample of the slices, projected onto two dimensions."""

    points: dict[str, np.ndarray]  # (slices, 2), by method.
    label: np.ndarray
    subject: np.ndarray


class Illustrations(NamedTuple):
    """A report's pictures. An ensemble of finished runs has no scans, and so none."""

    examples: Mapping[str, list[Example]] = {}  # By what they show, such as "mistakes".
    evidence_maps: Mapping[str, list[EvidenceMap]] = {}  # By heading.
    projections: Projections | None = None

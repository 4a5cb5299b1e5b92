"""The parts of a report that need the scans."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Shown(NamedTuple):
    png: bytes
    name: str
    subject: str
    label: str


class Exhibit(NamedTuple):
    slices: list[Shown]
    caption: str


class Picture(NamedTuple):
    """A slice under its evidence map."""

    png: bytes
    label: str
    answer: str
    probability: float


class Views(NamedTuple):
    points: dict[str, np.ndarray]  # By method.
    label: np.ndarray
    subject: np.ndarray


class Illustrations(NamedTuple):
    exhibits: Mapping[str, list[Exhibit]] = {}
    galleries: Mapping[str, list[Picture]] = {}
    views: Views | None = None

"""Which rows one fold trains on, validates on and is scored on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Synthetic(NamedTuple):
    """Images to be made from real rows, and numbered after them.

    Each lies `share` of the way from its parent to its partner, and may then be augmented.
    """

    parent: np.ndarray
    partner: np.ndarray
    share: np.ndarray
    augmented: np.ndarray

    @classmethod
    def copies_of(cls, rows: np.ndarray, augmented: bool) -> "Synthetic":
        """Describe a copy of each of these rows."""
        return cls(rows, rows, np.zeros(len(rows)), np.full(len(rows), augmented))

    def extend(self, values: np.ndarray) -> np.ndarray:
        """Append to the real rows' values, for each synthetic row, its parent's value."""
        return np.concatenate([values, values[self.parent]])


NO_SYNTHETIC = Synthetic.copies_of(np.empty(0, np.int64), augmented=False)


@dataclass(frozen=True)
class Split:
    """One fold's training, validation and test rows. Synthetic rows follow the real ones."""

    training: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    real_label: np.ndarray
    real_subject: np.ndarray
    synthetic: Synthetic = NO_SYNTHETIC
    real_visit: np.ndarray | None = None  # None where each subject has one.
    classes: Sequence[str] = ()  # The classes' names, for a loss that uses their order.

    @property
    def origin(self) -> np.ndarray:
        """For every row, the real row that it is or comes from."""
        return self.synthetic.extend(np.arange(len(self.real_label)))

    @property
    def label(self) -> np.ndarray:
        """Every row's class number."""
        return self.synthetic.extend(self.real_label)

    @property
    def subject(self) -> np.ndarray:
        """Every row's subject number."""
        return self.synthetic.extend(self.real_subject)

    @property
    def visit(self) -> np.ndarray:
        """Every row's visit number. The rows of a visit share a subject, a label and an age."""
        return self.subject if self.real_visit is None else self.synthetic.extend(self.real_visit)

    def is_synthetic(self, rows: np.ndarray) -> np.ndarray:
        """Tell, for each of these rows, whether it is synthetic."""
        return rows >= len(self.real_label)

    def subjects_in(self, rows: np.ndarray) -> np.ndarray:
        """Return every subject whose pixels are in these rows, as parent or as partner."""
        partners = self.synthetic.partner[rows[self.is_synthetic(rows)] - len(self.real_label)]
        return np.union1d(self.subject[rows], self.real_subject[partners])

"""Folds over people. Rows follow their person, so a slice split cannot be expressed."""

from dataclasses import dataclass

import numpy as np

from ad_ray.errors import UserError


@dataclass(frozen=True)
class Cohort:
    """The images that take part in training and scoring, in tensor order."""

    classes: list[str]
    person: np.ndarray  # An image's person, numbered from 0.
    person_label: np.ndarray  # A person's class number.
    person_fold: np.ndarray
    seed: int

    @property
    def label(self) -> np.ndarray:
        return self.person_label[self.person]

    @property
    def folds(self) -> int:
        return int(self.person_fold.max()) + 1

    def rows_of(self, people: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.person, people))

    def held_out(self, fold: int) -> np.ndarray:
        return self.rows_of(np.flatnonzero(self.person_fold == fold))

    def training_people(self, fold: int) -> np.ndarray:
        return np.flatnonzero(self.person_fold != fold)

    def inner_split(self, fold: int, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Training and validation rows, both from the fold's training people."""
        rng = np.random.default_rng([self.seed, fold])
        people = self.training_people(fold)
        validation, training = set_aside(people, self.person_label, share, rng)
        return self.rows_of(training), self.rows_of(validation)


def set_aside(
    items: np.ndarray, label: np.ndarray, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """This share of each class, and the rest. A class's only item stays with the rest."""
    chosen = np.zeros(len(items), bool)
    for members in _shuffled_classes(label[items], rng):
        chosen[members[: min(len(members) - 1, max(1, round(share * len(members))))]] = True
    return items[chosen], items[~chosen]


def _shuffled_classes(labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    return [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]


def assign_folds(person_label: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Deals each class's people round the folds, so sizes differ by one at most.

    Unlike scikit-learn's StratifiedKFold, this takes classes smaller than the number of folds.
    """
    order = np.concatenate(_shuffled_classes(person_label, np.random.default_rng(seed)))
    person_fold = np.empty(len(order), np.int64)
    person_fold[order] = np.arange(len(order)) % folds
    return person_fold


def require_enough_people(classes: list[str], person_label: np.ndarray, folds: int) -> None:
    """Every fold must train on two classes, with a person to spare for validation."""
    counts = np.bincount(person_label, minlength=len(classes))
    second, largest = np.sort(counts)[-2:]
    found = ", ".join(f"{count} {name}" for name, count in zip(classes, counts, strict=True))
    if second < 2 or largest - np.ceil(largest / folds) < 2 or counts.sum() < folds:
        raise UserError(
            f"There are too few people for {folds} folds ({found}). Training needs at least as "
            "many people as folds, with 4 in one class and 2 in another."
        )

"""Folds over people. Rows follow their person, so a slice split cannot be expressed."""

from dataclasses import dataclass, replace

import numpy as np

from ad_ray.errors import UserError

# In place of a fold: a sweep ranks its trials on these people, and never scores them.
_RANKING = -1
_RANKING_SHARE = 0.2


@dataclass(frozen=True)
class Cohort:
    """The images that take part in training and scoring, in tensor order."""

    classes: list[str]
    person: np.ndarray  # An image's person, numbered from 0.
    person_label: np.ndarray  # A person's class number.
    person_fold: np.ndarray
    seed: int
    fold_names: list[str] | None = None  # Where the user gave the folds.

    @property
    def label(self) -> np.ndarray:
        return self.person_label[self.person]

    @property
    def folds(self) -> int:
        return int(self.person_fold.max()) + 1

    def fold_number(self, name: str | int) -> int:
        return self.fold_names.index(str(name)) if self.fold_names else int(name)

    def rows_of(self, people: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.person, people))

    def held_out(self, fold: int) -> np.ndarray:
        return self.rows_of(np.flatnonzero(self.person_fold == fold))

    @property
    def ranking_rows(self) -> np.ndarray:
        return self.held_out(_RANKING)

    def training_people(self, fold: int) -> np.ndarray:
        return np.flatnonzero(~np.isin(self.person_fold, (fold, _RANKING)))

    def inner_split(self, fold: int, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Training and validation rows, of people whom the fold does not score."""
        people = self.training_people(fold)
        if len(self.ranking_rows) or not share:
            return self.rows_of(people), self.ranking_rows
        rng = np.random.default_rng([self.seed, fold])
        validation, training = set_aside(people, self.person_label, share, rng)
        return self.rows_of(training), self.rows_of(validation)

    def with_ranking_people(self) -> "Cohort":
        """A class of two keeps both, so that each can be scored by a model of the other."""
        label, rng = self.person_label, np.random.default_rng([self.seed, self.folds, 1])
        eligible = np.flatnonzero(np.bincount(label)[label] > 2)
        ranking, _ = set_aside(eligible, label, _RANKING_SHARE, rng)
        if len(set(label[ranking])) < 2:
            raise UserError("There are too few people to rank trials: two classes need 3 or more.")
        others = np.setdiff1d(np.arange(len(label)), ranking)
        person_fold = np.full(len(label), _RANKING)
        if self.fold_names:
            person_fold[others] = self.person_fold[others]
            return replace(self, person_fold=person_fold).with_usable_folds()
        require_enough_people(self.classes, label[others], self.folds)
        person_fold[others] = assign_folds(label[others], self.folds, self.seed)
        return replace(self, person_fold=person_fold)

    def with_usable_folds(self) -> "Cohort":
        """Refuses folds of the user's that cannot be trained or scored."""
        for fold, name in enumerate(self.fold_names or ()):
            counts = np.bincount(self.person_label[self.training_people(fold)])
            if np.count_nonzero(counts) < 2 or counts.max() < 2:
                raise UserError(
                    f"Holding out fold {name} of --splits leaves too few people to train on: "
                    "that takes two classes, and two people in one."
                )
            if fold not in self.person_fold:
                raise UserError(f"Fold {name} of --splits has nobody left to score; merge it.")
        return self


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

"""Cross-validation folds over subjects. Images follow their subject, so none can leak."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ad_ray.data.visit_rows import class_counts, number_visits, strata
from ad_ray.errors import UserError

# In place of a fold: a sweep ranks its trials on these subjects, and never scores them.
_SELECTION = -1
_SELECTION_SHARE = 0.2


class Visits(NamedTuple):
    """The visits of a cohort in which some subject's label or age changes."""

    of_image: np.ndarray  # An image's visit, numbered from 0.
    label: np.ndarray  # A visit's class number.


@dataclass(frozen=True)
class Cohort:
    """The images that take part in training and scoring, in tensor order."""

    classes: list[str]
    subject: np.ndarray  # An image's subject, numbered from 0.
    subject_label: np.ndarray  # A subject's class number; of several, the one to stratify by.
    subject_fold: np.ndarray
    seed: int
    fold_names: list[str] | None = None  # Where the user gave the folds.
    visits: Visits | None = None

    @classmethod
    def of(
        cls, images: pd.DataFrame, classes: list[str], label: np.ndarray, folds: int, seed: int
    ) -> "Cohort":
        """Find the subjects and visits in a table of images, and draw stratified folds.

        Args:
            label: Each image's class number.
        """
        subject, visits = pd.factorize(images["subject"], sort=True)[0], None
        if (visit := number_visits(images)) is not None:
            visits = Visits(visit, label[np.unique(visit, return_index=True)[1]])
        by_subject = strata(label, subject)
        return cls(
            classes, subject, by_subject, assign_folds(by_subject, folds, seed), seed, None, visits
        )

    @property
    def label(self) -> np.ndarray:
        """Each image's class number."""
        return (self.visits.label if self.visits else self.subject_label)[self.visit]

    @property
    def visit(self) -> np.ndarray:
        """Each image's visit. A subject whose label and age never change has one."""
        return self.visits.of_image if self.visits else self.subject

    def count_subjects(self, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Count the subjects with a visit in each class, of all or of those numbered in `among`."""
        counts = class_counts(self.label, self.subject, len(self.classes))
        return np.count_nonzero(counts[among], axis=0)

    @property
    def folds(self) -> int:
        """The number of folds."""
        return int(self.subject_fold.max()) + 1

    def fold_number(self, name: str | int) -> int:
        """Return the number of the fold with this name."""
        return self.fold_names.index(str(name)) if self.fold_names else int(name)

    def rows_of(self, subjects: np.ndarray) -> np.ndarray:
        """Return the rows of these subjects' images."""
        return np.flatnonzero(np.isin(self.subject, subjects))

    def held_out(self, fold: int) -> np.ndarray:
        """Return the rows that a fold is scored on."""
        return self.rows_of(np.flatnonzero(self.subject_fold == fold))

    @property
    def ranking_rows(self) -> np.ndarray:
        """The rows of the selection set, on which a sweep ranks its trials."""
        return self.held_out(_SELECTION)

    def training_subjects(self, fold: int) -> np.ndarray:
        """Return the subjects who are neither in this fold nor in the selection set."""
        return np.flatnonzero(~np.isin(self.subject_fold, (fold, _SELECTION)))

    def inner_split(self, fold: int, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Return a fold's training rows and validation rows.

        The selection set validates if there is one, and else `share` of the training subjects do.
        """
        subjects = self.training_subjects(fold)
        if len(self.ranking_rows) or not share:
            return self.rows_of(subjects), self.ranking_rows
        rng = np.random.default_rng([self.seed, fold])
        validation, training = set_aside(subjects, self.subject_label, share, rng)
        return self.rows_of(training), self.rows_of(validation)

    def with_copies(self, subjects: Sequence[int], visits: Sequence[int] = ()) -> "Cohort":
        """Append a row for each augmented copy, given its subject and its visit."""
        subject = np.concatenate([self.subject, np.array(subjects, int)])
        if not self.visits:
            return replace(self, subject=subject)
        visit = np.concatenate([self.visit, np.array(visits, int)])
        return replace(self, subject=subject, visits=Visits(visit, self.visits.label))

    def with_shuffled_labels(self) -> "Cohort":
        """Give each subject another's diagnoses, as a control that should score at chance."""
        rng = np.random.default_rng([self.seed, len(self.subject)])
        donor = rng.permutation(len(self.subject_label))
        # Our folds follow the labels, to stay stratified; the user's stay with their subjects.
        folds = self.subject_fold if self.fold_names else self.subject_fold[donor]
        cohort = replace(self, subject_label=self.subject_label[donor], subject_fold=folds)
        if not self.visits:
            return cohort
        owner = self.subject[np.unique(self.visit, return_index=True)[1]]
        visits_of = pd.Series(owner).groupby(owner).indices
        label = np.empty_like(self.visits.label)
        for subject, stratum in enumerate(cohort.subject_label):
            given = self.visits.label[visits_of[donor[subject]]]
            given = given[np.argsort(given != stratum, kind="stable")]
            # In a random order, or later and more atrophied scans would still get later stages.
            own = rng.permutation(visits_of[subject])
            label[own] = np.resize(given, len(own))
        return replace(cohort, visits=Visits(self.visit, label))

    def repeated(self, number: int) -> "Cohort":
        """Return the cohort with the folds and validation sets of a repeat. Number 0 is its own."""
        if not number:
            return self
        # Not the next seed, so that runs with neighbouring seeds share no repeat.
        seed = int(np.random.SeedSequence([self.seed, number]).generate_state(1)[0])
        folds = assign_folds(self.subject_label, self.folds, seed)
        return replace(self, subject_fold=folds, seed=seed)

    def with_selection_set(self) -> "Cohort":
        """Set a fifth of the subjects aside for a sweep to rank its trials on.

        A class of two keeps both in the folds, so that each can be scored by a model of the other.
        """
        label, rng = self.subject_label, np.random.default_rng([self.seed, self.folds, 1])
        eligible = np.flatnonzero(np.bincount(label)[label] > 2)
        selection, _ = set_aside(eligible, label, _SELECTION_SHARE, rng)
        if len(set(label[selection])) < 2:
            raise UserError("There are too few people to rank trials: two classes need 3 or more.")
        others = np.setdiff1d(np.arange(len(label)), selection)
        subject_fold = np.full(len(label), _SELECTION)
        if self.fold_names:
            subject_fold[others] = self.subject_fold[others]
            return replace(self, subject_fold=subject_fold).with_usable_folds()
        self.require_enough_subjects(self.folds, others)
        subject_fold[others] = assign_folds(label[others], self.folds, self.seed)
        return replace(self, subject_fold=subject_fold)

    def require_enough_subjects(self, folds: int, among: np.ndarray | slice = slice(None)) -> None:
        """Refuse unless every fold can train on two classes and spare a subject for validation."""
        counts = self.count_subjects(among)
        second, largest = np.sort(counts)[-2:]
        found = ", ".join(f"{n} {name}" for name, n in zip(self.classes, counts, strict=True))
        subjects = len(self.subject_label[among])
        if second < 2 or largest - np.ceil(largest / folds) < 2 or subjects < folds:
            raise UserError(
                f"There are too few people for {folds} folds ({found}). Training needs at least as "
                "many people as folds, with 4 in one class and 2 in another."
            )

    def with_usable_folds(self) -> "Cohort":
        """Return this cohort, or refuse user-given folds that cannot be trained or scored."""
        for fold, name in enumerate(self.fold_names or ()):
            counts = self.count_subjects(self.training_subjects(fold))
            if np.count_nonzero(counts) < 2 or counts.max() < 2:
                raise UserError(
                    f"Holding out fold {name} of --splits leaves too few people to train on: "
                    "that takes two classes, and two people in one."
                )
            if fold not in self.subject_fold:
                raise UserError(f"Fold {name} of --splits has nobody left to score; merge it.")
        return self


def set_aside(
    items: np.ndarray, label: np.ndarray, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Split `items` into a random `share` of each class, and the rest.

    `label` is indexed by item. Every class keeps at least one item in the rest.
    """
    chosen = np.zeros(len(items), bool)
    for members in _shuffled_classes(label[items], rng):
        chosen[members[: min(len(members) - 1, max(1, round(share * len(members))))]] = True
    return items[chosen], items[~chosen]


def _shuffled_classes(labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    return [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]


def assign_folds(subject_label: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Give each subject a fold, stratified by class. The folds' sizes differ by one at most.

    Unlike scikit-learn's StratifiedKFold, this takes classes smaller than the number of folds.
    """
    order = np.concatenate(_shuffled_classes(subject_label, np.random.default_rng(seed)))
    subject_fold = np.empty(len(order), np.int64)
    subject_fold[order] = np.arange(len(order)) % folds
    return subject_fold

"""The ensemble, scored on other subjects than those that it was fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ad_ray.data.classes import control_class
from ad_ray.evaluation.averaging import subject_logits
from ad_ray.evaluation.calibration import COVERAGE, Calibration, fit_calibration
from ad_ray.evaluation.intervals import Bootstrap
from ad_ray.evaluation.metrics import calibration_error
from ad_ray.evaluation.summary import LogitPredictions, Predictions, Rows
from ad_ray.recipes.schema import Recipe


@dataclass(frozen=True)
class Answers:
    """One level's calibrated answers, with a row for each slice or for each subject."""

    label: np.ndarray
    subject: np.ndarray
    probabilities: np.ndarray  # (rows, classes)
    plausible: np.ndarray  # (rows, classes), true for the classes in a row's prediction set.
    predicted: np.ndarray
    # The bundle's, fitted to all its training subjects. Cross-validation scores nobody with it.
    calibration: Calibration | None


@dataclass(frozen=True)
class CalibratedPredictions(Predictions):
    """Predictions as a bundle gives them, with prediction sets and a decision threshold."""

    names: list[str]  # Of the members.
    answers: dict[str, Answers]  # By level.

    def at(self, level: str) -> Rows:
        answers = self.answers[level]
        return Rows(answers.label, answers.subject, answers.probabilities)

    def predicted(self, level: str) -> np.ndarray:
        return self.answers[level].predicted

    def with_probabilities_of(self, other: Predictions) -> Self:
        """Return the same answers, with other probabilities for the same rows."""
        answers = {
            level: replace(one, probabilities=other.at(level).probabilities)
            for level, one in self.answers.items()
        }
        return replace(self, answers=answers)

    def describe(self) -> dict[str, Any]:
        """Return `ensemble` for metrics.json: each level's weights, coverage and decision."""
        levels = {level: self._describe(answers) for level, answers in self.answers.items()}
        return {"stated_coverage": COVERAGE, **levels}

    def _describe(self, answers: Answers) -> dict[str, Any]:
        label, fitted = answers.label, answers.calibration
        assert fitted
        covered = answers.plausible[np.arange(len(label)), label]
        facts = {
            "weights": {
                self.names[m]: s for m, s in zip(fitted.voters, fitted.shares, strict=True)
            },
            "calibration_error": calibration_error(label, answers.probabilities),
            "coverage": covered.mean(),
            "coverage_by_class": {
                self.classes[c]: covered[label == c].mean() for c in np.unique(label)
            },
            "mean_plausible": answers.plausible.sum(axis=1).mean(),
            "decision": None,
        }
        if (control := control_class(self.classes)) is not None:
            facts["decision"] = {
                "control": self.classes[control],
                "threshold": fitted.threshold(control),
                "sensitivity": np.mean(answers.predicted[label != control] != control),
                "specificity": np.mean(answers.predicted[label == control] == control),
            }
        return facts


@dataclass(frozen=True)
class Ensemble(CalibratedPredictions):
    """Cross-fitted predictions: each fold is answered by a calibration of the other folds."""

    members: LogitPredictions

    def gain_over_member(self, member: int, seed: int) -> dict[str, Any]:
        """Return the gain in AUC per subject over one member, with a paired interval."""
        ours, theirs = (
            Bootstrap.of(self.classes, *one.at("subject"), seed)
            for one in (self, self.members.member(member))
        )
        gain, interval = ours.gain_over(theirs, "auc")
        return {"name": self.names[member], "auc_gain": gain, "interval": interval}


def members_for_slices(recipes: Sequence[Recipe]) -> list[int]:
    """Return the numbers of the members that answer for a lone slice.

    Where no member reads lone slices, all do, and what is fitted to their answers allows for it.
    """
    every_member = list(range(len(recipes)))
    return [m for m in every_member if not recipes[m].needs_whole_subject] or every_member


def fit_ensemble(scored: LogitPredictions, fold: np.ndarray, recipes: Sequence[Recipe]) -> Ensemble:
    """Weight and calibrate the members, for lone slices and for whole subjects.

    Args:
        scored: Each member's out-of-fold logits.
        fold: The fold of each slice.
        recipes: The members' recipes, in the order of the logits.
    """
    every_member = list(range(len(recipes)))
    # A regression on subjects is nearly calibrated as it is, and a fit to a few hundred adds noise.
    of_subjects = [m for m in every_member if recipes[m].needs_whole_subject]
    first = scored.first_slices
    pooled = replace(scored.only(first), logits=subject_logits(scored.logits, scored.visit))
    answers = {
        "subject": _cross_fit(pooled, fold[first], every_member, of_subjects),
        "slice": _cross_fit(scored, fold, members_for_slices(recipes), []),
    }
    names = [recipe.name for recipe in recipes]
    return Ensemble(
        scored.classes, scored.label, scored.subject, names, answers, scored, visits=scored.visits
    )


def _cross_fit(
    scored: LogitPredictions, fold: np.ndarray, members: list[int], defaults: list[int]
) -> Answers:
    def fit(rows: LogitPredictions) -> Calibration:
        return fit_calibration(rows.logits, rows.label, rows.subject, members, defaults)

    probabilities = np.empty(scored.logits.shape[1:])
    plausible, predicted = np.empty(probabilities.shape, bool), np.empty(len(fold), int)
    control = control_class(scored.classes)
    for held in (fold == number for number in np.unique(fold)):
        calibration = fit(scored.only(~held))
        probabilities[held] = calibration.probabilities(scored.logits[members][:, held])
        plausible[held] = calibration.plausible(probabilities[held], control)
        predicted[held] = calibration.verdict(probabilities[held], control)
    return Answers(scored.label, scored.subject, probabilities, plausible, predicted, fit(scored))

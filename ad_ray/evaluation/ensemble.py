"""The ensemble, scored on other subjects than those that it was fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ad_ray.data.classes import control_class
from ad_ray.evaluation.calibration import COVERAGE, Calibration, fit_calibration
from ad_ray.evaluation.intervals import Resampled
from ad_ray.evaluation.metrics import calibration_error
from ad_ray.evaluation.pooling import subject_logits
from ad_ray.evaluation.summary import Scored
from ad_ray.recipes.schema import Recipe


@dataclass(frozen=True)
class Answers:
    """One level's rows, each answered by a calibration of the other folds."""

    label: np.ndarray
    subject: np.ndarray
    probabilities: np.ndarray
    plausible: np.ndarray
    said: np.ndarray
    of_everyone: Calibration | None  # For the bundle. Nothing is scored with it.


@dataclass(frozen=True)
class Ensemble(Scored):
    names: list[str]
    answers: dict[str, Answers]

    def at(self, level: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        answers = self.answers[level]
        return answers.label, answers.subject, answers.probabilities

    def said(self, level: str) -> np.ndarray:
        return self.answers[level].said

    def with_probabilities_of(self, other: Scored) -> "Ensemble":
        own = {k: replace(one, probabilities=other.at(k)[2]) for k, one in self.answers.items()}
        return replace(self, answers=own)

    def describe(self) -> dict[str, Any]:
        """How the members are combined, and how far the answers can be trusted."""
        levels = {level: self._describe(answers) for level, answers in self.answers.items()}
        return {"stated_coverage": COVERAGE, **levels}

    def _describe(self, answers: Answers) -> dict[str, Any]:
        label, fitted = answers.label, answers.of_everyone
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
                "sensitivity": np.mean(answers.said[label != control] != control),
                "specificity": np.mean(answers.said[label == control] == control),
            }
        return facts

    def beside(self, member: int, seed: int) -> dict[str, Any]:
        """The ensemble's gain in AUC per subject over one member, with a paired interval."""
        ours, theirs = (
            Resampled.of(self.classes, *one.at("subject"), seed)
            for one in (self, self.member(member))
        )
        gain, interval = ours.gain_over(theirs, "auc")
        return {"name": self.names[member], "auc_gain": gain, "interval": interval}


def fit_ensemble(scored: Scored, fold: np.ndarray, recipes: Sequence[Recipe]) -> Ensemble:
    """`scored` has each member's out-of-fold logits, and `fold` each row's fold."""
    everyone = list(range(len(recipes)))
    # Where no member reads lone slices, all do, and the slice calibration allows for it.
    slice_voters = [m for m in everyone if not recipes[m].needs_whole_subject] or everyone
    # A regression on subjects is nearly calibrated as it is, and a fit to a few hundred adds noise.
    of_subjects = [m for m in everyone if recipes[m].needs_whole_subject]
    subjects, first, subject = np.unique(scored.subject, return_index=True, return_inverse=True)
    pooled = Scored(
        scored.classes, scored.label[first], subjects, subject_logits(scored.logits, subject)
    )
    answers = {
        "subject": _cross_fit(pooled, fold[first], everyone, of_subjects),
        "slice": _cross_fit(scored, fold, slice_voters, []),
    }
    names = [recipe.name for recipe in recipes]
    return Ensemble(scored.classes, scored.label, scored.subject, scored.logits, names, answers)


def _cross_fit(
    scored: Scored, fold: np.ndarray, voters: list[int], incumbents: list[int]
) -> Answers:
    def fit(rows: Scored) -> Calibration:
        return fit_calibration(rows.logits, rows.label, rows.subject, voters, incumbents)

    probabilities = np.empty(scored.logits.shape[1:])
    plausible, said = np.empty(probabilities.shape, bool), np.empty(len(fold), int)
    control = control_class(scored.classes)
    for held in (fold == number for number in np.unique(fold)):
        calibration = fit(scored.only(~held))
        probabilities[held] = calibration.probabilities(scored.logits[voters][:, held])
        plausible[held] = calibration.plausible(probabilities[held], control)
        said[held] = calibration.verdict(probabilities[held], control)
    return Answers(scored.label, scored.subject, probabilities, plausible, said, fit(scored))

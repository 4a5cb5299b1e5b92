"""What a prediction says, and how it follows from the members' logits."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import softmax

from ad_ray.data.classes import control_class
from ad_ray.evaluation.calibration import COVERAGE, Calibration
from ad_ray.inference.age import age_notes
from ad_ray.inference.bundle import NOTICE, Bundle

Level = Literal["slice", "person"]


def _of_a_regression(description: str) -> Any:
    return Field(None, description=f"Only from a regression: {description}.", exclude_if=_is_none)


def _is_none(value: object) -> bool:
    return value is None


class Vote(BaseModel):
    name: str
    label: str
    probabilities: dict[str, float] = Field(description="The member's own, not calibrated.")
    weight: float = Field(description="Its share of the ensemble's weights.")
    value: float | None = _of_a_regression("the member's own estimate")


class Decision(BaseModel):
    """Control or not, at the threshold that weighs misses and false alarms alike."""

    control: str
    probability: float = Field(description="Of any other class than the control.")
    threshold: float
    positive: bool


class Answer(BaseModel):
    label: str = Field(
        description="The verdict: the control unless the decision is positive, then the likeliest "
        "other class. Without a decision, the likeliest class. A regression's estimate, as text."
    )
    target: str | None = _of_a_regression("the column that it estimates")
    value: float | None = _of_a_regression("its estimate")
    interval: tuple[float, float] | None = _of_a_regression("the conformal interval")
    probabilities: dict[str, float]
    plausible: list[str] | None = Field(description="The conformal set of classes.")
    coverage: float | None = Field(description="How often the set or interval holds the truth.")
    decision: Decision | None
    level: Level = Field(description="`person` for several slices or a volume.")
    slices: int
    calibrated_for: Level | None = Field(
        description="`person` only for a whole person's slices; null if the model is uncalibrated."
    )
    age: float | None = Field(None, description="The age that was given, in years.")
    age_from: Literal["given", "table", "header"] | None = Field(
        None, description="Where the age came from; `header` is a DICOM header."
    )
    adjusted_for_age: bool = Field(False, description="Whether the answer allows for that age.")
    members: list[Vote]
    sat_out: list[str] = Field(description="Members that need a whole person.")
    model: str = Field(description="The bundle's ID.")
    synthetic_model: bool
    notice: str
    notes: list[str] = Field([], description="What had to be assumed, such as an orientation.")

    def noting(self, clauses: Iterable[str]) -> "Answer":
        """Add these remarks about the scans to `notes`, once each, and return the answer."""
        remarks = [f"About a scan: {clause}." for clause in clauses if clause]
        self.notes = list(dict.fromkeys([*self.notes, *remarks]))
        return self


class EnsembleCombiner:
    """Chooses the members that take part in an answer, and combines their logits."""

    def __init__(self, bundle: Bundle) -> None:
        self._index, self._id, self._classes = bundle.index, bundle.id, bundle.index.classes
        self._names = [member.recipe.name for member in bundle.index.members]
        self._control = control_class(self._classes, further=bundle.index.format_version >= 4)
        self.notice = str(bundle.index.card.get("notice", NOTICE))

    def calibration_level(self, different_slices: int) -> Level | None:
        """Choose the calibration for this many different slices; None if there is none.

        Part of a subject is calibrated as one slice, since with few slices the subject-level
        prediction sets miss the true class too often.
        """
        if calibrations := self._index.calibration:
            return "person" if different_slices >= calibrations.whole_person else "slice"
        return None

    def _calibration(self, level: Level | None, age: float | None = None) -> Calibration | None:
        return getattr(self._index.calibration_for(age is not None), level) if level else None

    def members_for(self, level: Level | None) -> list[int]:
        """Return the numbers of the members that take part at this level, at any age."""
        calibration = self._calibration(level)
        return calibration.voters if calibration else list(range(len(self._names)))

    def weights(self, level: Level | None, age: float | None = None) -> dict[int, float]:
        """Return, by member number, the weights that are not zero at this level."""
        calibration = self._calibration(level, age)
        return (
            calibration.carrying_weight if calibration else dict.fromkeys(self.members_for(None), 1)
        )

    def answer(
        self,
        calibrated_for: Level | None,
        logits: Mapping[int, np.ndarray],
        age: float | None = None,
    ) -> Answer:
        """Combine logits into an answer. Each member's are (slices, folds, classes), unadjusted."""
        members = self.members_for(calibrated_for)
        calibration = self._calibration(calibrated_for, age)
        by_fold = np.stack([self._by_fold(member, logits[member], age) for member in members])
        lines = self._index.members[0].age_lines  # Every member's have the same range.
        votes = softmax(by_fold, axis=2).mean(axis=1)
        probabilities, shares = votes.mean(axis=0), [1 / len(members)] * len(members)
        plausible = decision = None
        if calibration:
            (probabilities,) = calibration.probabilities(by_fold.mean(axis=1, keepdims=True))
            inside = calibration.plausible(probabilities[None], self._control)[0]
            shares = calibration.shares
            plausible = [self._classes[index] for index in np.flatnonzero(inside)]
            decision = self._decide(calibration, probabilities)
        slices = len(logits[members[0]])
        return Answer(
            **self._named(probabilities, calibration),
            plausible=plausible,
            coverage=COVERAGE if calibration else None,
            decision=decision,
            level="person" if slices > 1 else "slice",
            slices=slices,
            calibrated_for=calibrated_for,
            age=age,
            adjusted_for_age=age is not None and bool(lines),
            notes=age_notes(age, lines),
            members=[
                Vote(name=self._names[member], weight=share, **self._named(vote, calibration))
                for member, vote, share in zip(members, votes, shares, strict=True)
            ],
            sat_out=[name for member, name in enumerate(self._names) if member not in members],
            model=self._id,
            synthetic_model=bool(self._index.card.get("synthetic")),
            notice=self.notice,
        )

    def _by_fold(self, member: int, logits: np.ndarray, age: float | None) -> np.ndarray:
        """Average a member's logits over the slices, and adjust each fold's for the age."""
        means, lines = logits.mean(axis=0, dtype=np.float64), self._index.members[member].age_lines
        if age is None or not lines:
            return means
        return np.stack([line.adjust(own, age) for line, own in zip(lines, means, strict=True)])

    def _named(self, probabilities: np.ndarray, calibration: Calibration | None) -> dict:
        said = probabilities.argmax()
        if calibration:
            (said,) = calibration.verdict(probabilities[None], self._control)
        return {
            "label": self._classes[said],
            "probabilities": dict(zip(self._classes, probabilities.tolist(), strict=True)),
        }

    def _decide(self, calibration: Calibration, probabilities: np.ndarray) -> Decision | None:
        if self._control is None:
            return None
        return Decision(
            control=self._classes[self._control],
            probability=1 - probabilities[self._control],
            threshold=calibration.threshold(self._control),
            positive=bool(calibration.positive(probabilities[None], self._control)[0]),
        )

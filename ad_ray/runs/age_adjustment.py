"""Whether a run is adjusted for age and, if it is not, why."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ad_ray.data.classes import control_class
from ad_ray.recipes.schema import Protocol
from ad_ray.runs.config import RunConfig
from ad_ray.runs.protocols import EvaluationProtocol
from ad_ray.runs.run_folder import AGE_SETTING
from ad_ray.training.age_sample import AgeSample

FEWEST_CONTROLS = 20
_HOW = (
    "In each fold, each model's logits for the training controls (for a network, their out-of-fold "
    "logits) were regressed on the square of age, and the fitted effect of age, centred on the "
    "training subjects, was subtracted from the logits of every scan with a known age."
)


@dataclass(frozen=True, eq=False)
class AgeAdjustment:
    """A run's decision. It is adjusted unless there is a `reason` against that."""

    ages: np.ndarray  # Of the usable images, with NaN where unknown.
    reason: str  # A clause, to follow "because".

    @property
    def is_made(self) -> bool:
        return not self.reason

    @property
    def digest(self) -> str | None:
        """What run.json records: a hash of the ages, since other ages would give other lines."""
        return hashlib.sha256(self.ages.tobytes()).hexdigest()[:12] if self.is_made else None

    def samples(self, protocol: EvaluationProtocol) -> dict[int, AgeSample]:
        """Return what each fold's line is fitted to, or nothing if the run is not adjusted."""
        folds = range(protocol.folds if self.is_made else 0)
        return {fold: AgeSample.of_fold(protocol.cohort, self.ages, fold) for fold in folds}

    def sample_of_all(self, protocol: EvaluationProtocol) -> AgeSample:
        """Return the rows with an age of everyone whom some fold trains on."""
        cohort = protocol.cohort
        rows = np.setdiff1d(np.arange(len(self.ages)), cohort.ranking_rows)
        return AgeSample.of(cohort, self.ages, rows)

    def describe(self, protocol: EvaluationProtocol) -> dict[str, Any]:
        """Return `age_adjustment` for metrics.json and the model card."""
        if not self.is_made:
            reason = f"The model is not adjusted for age, because {self.reason}."
            return {"adjusted": False, "reason": reason, "how": "", "ages": None}
        sample = self.sample_of_all(protocol)
        unknown = np.unique(protocol.cohort.subject[np.isnan(self.ages)])
        return {
            "adjusted": True,
            "reason": "",
            "how": _HOW,
            "ages": list(sample.age_range),
            "controls": sample.controls.people,
            "without_age": len(unknown),
        }


def choose_age_adjustment(
    config: RunConfig, protocol: EvaluationProtocol, recorded: dict[str, Any] | None
) -> AgeAdjustment:
    """Adjust wherever the options and the data allow.

    Args:
        recorded: The settings that the run folder's training began with, if it has begun.
    """
    ages = protocol.data.audit.usable["age"].to_numpy(float, na_value=np.nan)
    reason = _reason_in_options(config) or _reason_in_data(AgeAdjustment(ages, ""), protocol)
    if not reason and recorded and AGE_SETTING not in recorded:
        reason = "an earlier release began this run"
    return AgeAdjustment(ages, reason)


def _reason_in_options(config: RunConfig) -> str:
    if config.target:
        return "a regression has no controls"
    if config.protocol == Protocol.PAPER:
        return "it repeats a paper's protocol"
    return "" if config.age_adjustment else "--no-age-adjustment or reproduce turned that off"


def _reason_in_data(adjustment: AgeAdjustment, protocol: EvaluationProtocol) -> str:
    if np.isnan(adjustment.ages).all():
        return "no label table gives the subjects' ages"
    if control_class(protocol.cohort.classes) is None:
        return "that needs exactly one class of healthy controls"
    sample = adjustment.sample_of_all(protocol)
    if (controls := sample.controls.people) < FEWEST_CONTROLS:
        return f"that needs {FEWEST_CONTROLS} controls with an age, and this cohort has {controls}"
    if sample.is_control.all():
        return "only the controls have ages"
    if not all(one.determines_a_line for one in adjustment.samples(protocol).values()):
        return (
            "a fold's training controls are too few or too close in age to show what is normal "
            "at the other subjects' ages"
        )
    return ""

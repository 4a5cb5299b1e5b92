"""A finished run as plain values: what is scored, saved and reported."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, TypedDict

from ad_ray.models.age_line import AgeLine
from ad_ray.preprocessing.chain_settings import ChainSettings
from ad_ray.recipes.schema import Recipe
from ad_ray.runs.outputs.held_out import HeldOut

SHUFFLED_NOTE = "A control: the diagnoses were shuffled between the people, and mean nothing."
_OPTIONAL_KEYS = ("splits", "training_data", "two_people_refused", "age_adjustment")


@dataclass(frozen=True, kw_only=True)
class RunDescription:
    """How a run was made. The fields are the first keys of metrics.json, and are in the card."""

    protocol: str
    synthetic: bool
    shuffled: bool
    overrides: list[str]
    task: str | None
    too_few_people: dict[str, int]
    folds: int
    splits: str | None = None  # The name of the user's table of folds.
    classes: list[str]
    seed: int
    auc_of: str
    intervals: dict[str, Any]
    # Runs from before 0.3.0 have neither.
    training_data: dict[str, Any] | None = None
    two_people_refused: float | None = None
    # `adjusted`, and in a sentence each, `how` or else the `reason` why not. Earlier runs lack it.
    age_adjustment: dict[str, Any] | None = None

    @classmethod
    def from_metrics(cls, metrics: dict[str, Any]) -> "RunDescription":
        """Read it back from the content of a metrics.json."""
        return cls(**{one.name: metrics[one.name] for one in fields(cls) if one.name in metrics})

    def as_metrics(self) -> dict[str, Any]:
        """Return its part of metrics.json."""
        return {k: v for k, v in asdict(self).items() if v is not None or k not in _OPTIONAL_KEYS}


@dataclass(frozen=True)
class TrainedMember:
    """One recipe's models, with serialised weights and a training history for each fold."""

    recipe: Recipe
    weights: list[bytes]
    histories: list[dict[str, Any]]
    typical_maps: bytes | None
    age_lines: Sequence[AgeLine] = ()  # One for each fold, if the run is adjusted for age.


class SweepSummary(TypedDict):
    """`sweep` in metrics.json."""

    ranking_people: int  # The size of the selection set.
    has_enough_people: bool
    winner: int  # An index into `names` and `trials`.
    names: list[str]
    trials: list[dict[str, Any]]  # The rows of trials.csv.
    notes: list[str]


@dataclass(frozen=True)
class TrainedRun:
    """Trained members with their held-out logits. It needs neither the scans nor PyTorch."""

    description: RunDescription
    members: list[TrainedMember]
    held_out: HeldOut
    audit: dict[str, Any]  # The content of audit.json.
    input_check: bytes
    fingerprints: bytes  # Of the training subjects: the content of roster.safetensors.
    chain: ChainSettings | None  # For the volumes that the model will be given.
    sweep: SweepSummary | None = None

    @property
    def recipes(self) -> list[Recipe]:
        return [member.recipe for member in self.members]

    @property
    def notes(self) -> list[str]:
        """What a reader of its scores should be warned of."""
        return [
            *[SHUFFLED_NOTE] * self.description.shuffled,
            *self.audit["notes"],
            *(self.sweep["notes"] if self.sweep else []),
            *small_class_notes(self.description.too_few_people),
        ]


def small_class_notes(subjects: dict[str, int]) -> list[str]:
    """Return a warning for each class, given the number of its subjects."""
    merges = {"ModerateDemented": "merge it with --task three-stage, or "}
    return [
        f"{name} has {count} {'person' if count == 1 else 'people'}, too few to score on its own. "
        f"It is kept, but its scores mean little; {merges.get(name, '')}add people."
        for name, count in subjects.items()
    ]

"""What a recipe may say. Hardware settings are not part of it."""

from enum import StrEnum
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

AXIAL = "axial"  # The default view.


class Task(StrEnum):
    """Which classes a model tells apart, from the finest task to the coarsest."""

    FOUR_STAGE = "four-stage"
    THREE_STAGE = "three-stage"
    BINARY = "binary"


class Protocol(StrEnum):
    """How the images are split: by subject, or as the recipe's paper did."""

    SUBJECT = "subject"
    PAPER = "paper"


class Strict(BaseModel):
    """An immutable model that refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Preprocessing(Strict):
    """How a scan becomes a network's inputs: a view, steps and a size. Bundles store it."""

    height: int = Field(ge=8, le=512)
    width: int = Field(ge=8, le=512)
    steps: tuple[str, ...] = ()
    # Unwritten while default, so that run folders and caches from before this key still match.
    view: str = Field(default=AXIAL, exclude_if=lambda name: name == AXIAL)


class Variant(Strict):
    """Another row of a paper's results: the recipe with some `--set` changes."""

    name: str
    set: tuple[str, ...]
    claim: float | None = None


class Paper(Strict):
    """What `--protocol paper` does. Shares are of all the images; `claim` is an accuracy."""

    claim: float | None = Field(default=None, ge=0, le=1)
    split: Literal["random", "folders", "originals"] = "random"
    test_share: float = Field(default=0.2, gt=0, le=0.5)
    validation_share: float = Field(default=0.1, ge=0, le=0.4)  # At 0, the test rows validate.
    sampler_seed: int | None = Field(default=None, ge=0)
    copies: float = Field(default=5, ge=1, le=20)  # For each original, where split is "originals".
    variants: tuple[Variant, ...] = ()
    comparisons: tuple[Variant, ...] = ()


class _Recipe(Strict):
    name: str = Field(pattern=r"^\w[\w.\-]{0,63}$")
    description: str = ""
    citation: str = ""
    choices: tuple[str, ...] = ()
    task: Task
    network: str
    preprocessing: Preprocessing
    paper: Paper = Paper()
    altered_copies: bool = False

    needs_whole_subject: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _move_view(cls, fields: Any) -> Any:
        """`view` is short for `preprocessing.view`, and overrides it."""
        if not (isinstance(fields, dict) and "view" in fields):
            return fields
        view, preprocessing = (fields := dict(fields)).pop("view"), fields.get("preprocessing")
        if view is not None and isinstance(preprocessing, dict | Preprocessing):
            fields["preprocessing"] = {**dict(preprocessing), "view": view}
        return fields

    @classmethod
    def has_key(cls, key: str) -> bool:
        """Whether a recipe of this method may set `key`, as opposed to having it fixed."""
        return key in cls.model_fields

    def settable(self) -> dict[str, Any]:
        """Return the recipe as `--set` sees it: its dump, and the keys left out while default."""
        return {**self.model_dump(), "view": None, "preprocessing": dict(self.preprocessing)}


class GradientRecipe(_Recipe):
    """A network trained on slices by the training loop."""

    method: Literal["gradient"] = "gradient"
    backbones: tuple[str, ...] = ()
    frozen: bool = False
    select_features: bool = False
    epochs: int = Field(ge=1)
    batch_size: int = Field(ge=1)
    optimizer: Literal["adam", "adamax", "rmsprop"]
    learning_rate: float = Field(gt=0)
    schedule: Literal["constant", "cosine", "halve-on-plateau"] = "constant"
    plateau_epochs: int = Field(default=2, ge=1)
    step_decay: float = Field(default=0, ge=0)
    weight_decay: float = Field(default=0, ge=0)
    dropout: float = Field(default=0, ge=0, lt=1)
    map_dropout: float = Field(default=0, ge=0, lt=1)
    augment: bool = False
    refresh_batch_norm: bool = False
    outputs: Literal["softmax", "sigmoid"] = "softmax"
    imbalance: str = "none"
    # Unwritten while empty, so that run folders from before this key still match.
    loss: str = Field(default="", exclude_if=lambda name: not name)
    validation_share: float = Field(default=0.15, gt=0, le=0.5)
    monitor: Literal["loss", "accuracy"] = "loss"
    patience: int = Field(default=0, ge=0)

    @property
    def fine_tunes(self) -> bool:
        """Whether pretrained backbones are trained further."""
        return bool(self.backbones) and not self.frozen

    def settable(self) -> dict[str, Any]:
        return {**super().settable(), "loss": self.loss}


class LogisticRecipe(_Recipe):
    """Logistic regression on the mean of each subject's fixed features."""

    method: Literal["logistic"] = "logistic"
    # Unwritten while empty, so that run folders from before this key still match.
    backbones: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    inverse_regularization: float = Field(gt=0)

    needs_whole_subject: ClassVar[bool] = True
    fine_tunes: ClassVar[bool] = False
    imbalance: ClassVar[str] = "none"
    validation_share: ClassVar[float] = 0


Recipe = GradientRecipe | LogisticRecipe

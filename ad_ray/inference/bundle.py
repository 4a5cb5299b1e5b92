"""The model bundle: versioned JSON and safetensors, with no pickle and no network."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from ad_ray.errors import UserError, describe_invalid
from ad_ray.evaluation.calibration import Calibration
from ad_ray.evaluation.regression.fitted import Regression
from ad_ray.inference.integrity import require_consistent, with_checksum, without_checksum
from ad_ray.inference.provenance import describe_training
from ad_ray.models.age_line import AgeLine
from ad_ray.preprocessing.chain_settings import ChainSettings
from ad_ray.preprocessing.steps import check_preprocessing
from ad_ray.recipes.schema import Protocol, Recipe, Strict
from ad_ray.storage import Location, encode_json, locate, require_format, write_bytes

FORMAT_VERSION = 4
ROSTER_FILE = "roster.safetensors"
NOTICE = "Research use only. This is not a medical device."
_INDEX = "bundle.json"
_SCORES = ("slice", "real_slice", "baseline", "claim")


class StoredFile(Strict):
    """A file of the bundle, and its checksum."""

    file: str = Field(pattern=r"^\w[\w.\-]*$")
    sha256: str


class Member(Strict):
    """One recipe of the ensemble, and the weights of each of its folds."""

    recipe: Annotated[Recipe, Field(discriminator="method")]
    folds: list[StoredFile] = Field(min_length=1)
    typical_maps: StoredFile | None = None  # What a linear member's evidence is measured from.
    age_lines: list[AgeLine] = Field([], exclude_if=lambda lines: not lines)  # One for each fold.


class Calibrations(Strict):
    """How the members are combined for a single slice, and for a whole subject."""

    slice: Calibration
    person: Calibration
    whole_person: int = Field(ge=1)  # The fewest different slices that count as one.


class StoredChain(Strict):
    """The preparation chain that volumes go through. `ChainSettings` describes the fields."""

    version: int = Field(ge=1)
    outline: StoredFile | None = None


class Index(Strict):
    """The content of bundle.json.

    Format 1 had no calibration, input check or roster. Format 2 held the roster itself.
    Format 3 had no chain, and no adjustment for age.
    """

    format_version: int
    classes: list[str] = Field(min_length=1)  # A regression has only its target.
    members: list[Member] = Field(min_length=1)
    card: dict[str, Any]
    calibration: Calibrations | None = None
    # For logits that are adjusted for age. `calibration` is for those that are not.
    age_calibration: Calibrations | None = Field(None, exclude_if=lambda one: one is None)
    input_check: StoredFile | None = None
    roster: StoredFile | None = None  # In the run folder, so that sharing a model shares nobody.
    chain: StoredChain | None = None  # Without one, volumes are cut by the slicing rule.
    regression: Regression | None = Field(default=None, exclude_if=lambda one: one is None)

    @field_validator("card")
    @classmethod
    def _without_leaked_scores(cls, card: dict[str, Any]) -> dict[str, Any]:
        leaked = _SCORES if card.get("protocol") == Protocol.PAPER else ()
        return {key: value for key, value in card.items() if key not in leaked}

    @model_validator(mode="after")
    def _calibration_fits(self) -> Self:
        if (len(self.classes) == 1) != bool(self.regression):
            raise ValueError("a regression has one output, and a classifier two or more")
        if self.regression:
            self.regression.require_fitting([len(member.folds) for member in self.members])
        stored = filter(None, (self.calibration, self.age_calibration))
        for one in (level for both in stored for level in (both.slice, both.person)):
            by_class = {len(one.bias), len(one.plausible_from), len(one.prevalence)}
            known = set(one.voters) <= set(range(len(self.members)))
            if by_class != {len(self.classes)} or not (
                known and len(one.voters) == len(one.weights)
            ):
                raise ValueError("the calibration is for other members or classes")
        return self

    @model_validator(mode="after")
    def _age_lines_fit(self) -> Self:
        for member in self.members:
            slopes = [len(line.slope) for line in member.age_lines]
            if slopes != [len(self.classes)] * (len(member.folds) if self.age_calibration else 0):
                raise ValueError("the adjustment for age is for other folds or classes")
        return self

    def calibration_for(self, has_age: bool) -> Calibrations | None:
        """Return the calibration of a question with an age, or of one without."""
        return (has_age and self.age_calibration) or self.calibration


@dataclass(frozen=True)
class Bundle:
    """A model with all its files in memory, so that later changes to its folder do no harm."""

    index: Index
    files: dict[str, bytes]  # The index comes last.
    folder: Location | None = field(default=None, compare=False)

    @property
    def id(self) -> str:
        """A short hash that names this model."""
        return identify(self.files[_INDEX])

    @property
    def card(self) -> dict[str, Any]:
        """The stored card, and what the bundle itself shows."""
        fitted = self.index.calibration or self.index.regression
        whole_person = fitted and fitted.whole_person
        shown = {"checks_input": bool(self.index.input_check), "whole_person": whole_person}
        shown["chain"] = self.index.chain.version if self.index.chain else None
        stored = self.index.card
        return {"id": self.id, "trained_on": describe_training(stored), **stored, **shown}

    @property
    def adjusts_for_age(self) -> bool:
        """Whether an age changes its answers."""
        return bool(self.index.age_calibration)

    def weights(self, member: Member) -> list[bytes]:
        """Return a member's safetensors files, one for each fold."""
        return [self.files[fold.file] for fold in member.folds]

    @property
    def input_check(self) -> bytes | None:
        return self.files[self.index.input_check.file] if self.index.input_check else None

    @property
    def chain(self) -> ChainSettings | None:
        if not (stored := self.index.chain):
            return None
        outline = self.files[stored.outline.file] if stored.outline else None
        return ChainSettings(stored.version, outline)

    def typical_maps(self, member: Member) -> bytes | None:
        return self.files[member.typical_maps.file] if member.typical_maps else None

    @property
    def roster(self) -> bytes | None:
        """The stored `TrainingFingerprints`, or None for a model that has left its run folder."""
        if not (stored := self.index.roster):
            return None
        if stored.file in self.files:
            return self.files[stored.file]
        if not (self.folder and (path := self.folder.resolve().parent / stored.file).is_file()):
            return None
        return content if _describe(stored.file, content := path.read_bytes()) == stored else None

    def save(self, folder: Location) -> None:
        """Write the bundle. The index goes last, so a half-written folder is not a bundle."""
        for name in (_INDEX, ROSTER_FILE):
            (folder / name).unlink(missing_ok=True)
        for name, content in self.files.items():
            write_bytes(folder / name, content)


def _describe(name: str, content: bytes) -> StoredFile:
    return StoredFile(file=name, sha256=hashlib.sha256(content).hexdigest())


def identify(index: bytes) -> str:
    """Hash an index into a bundle's ID. The index holds every other file's checksum."""
    return hashlib.sha256(index).hexdigest()[:12]


def make_bundle(
    classes: list[str],
    weights: Mapping[Recipe, Sequence[bytes]],
    card: dict[str, Any],
    calibration: Calibrations | None,
    input_check: bytes,
    roster: bytes,
    typical_maps: Mapping[Recipe, bytes | None] | None = None,
    chain: ChainSettings | None = None,
    regression: Regression | None = None,
    age_lines: Mapping[Recipe, Sequence[AgeLine]] | None = None,
    age_calibration: Calibrations | None = None,
) -> Bundle:
    """Assemble a bundle in memory.

    Args:
        classes: The class names, in the order of the logits.
        weights: For each member's recipe, each fold's safetensors file.
        card: What the model says about itself.
        calibration: How to combine the members. Without it, they are averaged.
        input_check: From `InputCheck.to_bytes`.
        roster: From `TrainingFingerprints.to_bytes`. Only its checksum is kept.
        typical_maps: For linear members, from `evidence.typical_maps`.
        chain: What new volumes must go through.
        regression: In place of `calibration`, for a model that answers with a number.
        age_lines: For a model that is adjusted for age, each member's line for each fold.
        age_calibration: How to combine the members once those lines are subtracted.
    """
    files = {}

    def store(name: str, content: bytes) -> StoredFile:
        files[name] = content
        return _describe(name, content)

    members = [
        Member(
            recipe=recipe,
            folds=[store(f"{recipe.name}-fold-{n}.safetensors", w) for n, w in enumerate(folds)],
            typical_maps=(
                store(f"{recipe.name}-typical-maps.safetensors", maps)
                if (maps := (typical_maps or {}).get(recipe))
                else None
            ),
            age_lines=list((age_lines or {}).get(recipe, ())),
        )
        for recipe, folds in weights.items()
    ]
    stored_chain = None
    if chain:
        outline = chain.stored_outline
        stored_chain = StoredChain(
            version=chain.version,
            outline=store("outline.safetensors", outline) if outline else None,
        )
    index = Index(
        format_version=FORMAT_VERSION,
        classes=classes,
        members=members,
        card=card,
        calibration=calibration,
        age_calibration=age_calibration,
        input_check=store("input-check.safetensors", input_check),
        roster=_describe(ROSTER_FILE, roster),
        chain=stored_chain,
        regression=regression,
    )
    return Bundle(
        index, {**files, _INDEX: encode_json(with_checksum(index.model_dump(mode="json")))}
    )


def find_index(model: Location | str) -> tuple[Location, bytes]:
    """Return a bundle's folder and index. `model` is a bundle, or a run folder with one."""
    for folder in (locate(model), locate(model) / "model"):
        try:
            return folder, (folder / _INDEX).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            continue
    raise UserError(f"{model} is not a model: give the model/ folder of a finished run.")


def load_bundle(model: Location | str) -> Bundle:
    """Read and verify a bundle of any format. `model` is a bundle, or a run folder with one."""
    folder, content = find_index(model)
    path = folder / _INDEX
    try:
        fields = json.loads(content)
        require_format(path, fields, FORMAT_VERSION)
        index = Index.model_validate(without_checksum(fields))
        require_consistent(index.model_dump(mode="json"))
    except ValidationError as error:
        raise UserError(f"{path} is damaged: {describe_invalid(error)}.") from error
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from error
    stored = [index.input_check, index.roster if index.format_version == 2 else None]
    stored.append(index.chain.outline if index.chain else None)
    for member in index.members:
        check_preprocessing(member.recipe.preprocessing)
        stored += [*member.folds, member.typical_maps]
    files = {one.file: _read(folder, one) for one in stored if one}
    return Bundle(index, {**files, _INDEX: content}, folder.absolute())


def _read(folder: Location, stored: StoredFile) -> bytes:
    path = folder / stored.file
    try:
        content = path.read_bytes()
    except FileNotFoundError as error:
        raise UserError(f"{path} is missing; copy the whole model/ folder.") from error
    if _describe(stored.file, content) != stored:
        raise UserError(f"{path} is damaged: its checksum is not the one in {_INDEX}.")
    return content

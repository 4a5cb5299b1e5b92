"""The model bundle: versioned JSON and safetensors, with no pickle and no network."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError
from safetensors.torch import load
from torch import nn

from ad_ray.data.preprocess import check_steps
from ad_ray.errors import UserError, describe_invalid
from ad_ray.models.registry import build_network
from ad_ray.recipes.schema import Recipe, Strict
from ad_ray.storage import require_format, write_bytes, write_json
from ad_ray.training.checkpoints import Weights, serialize

FORMAT_VERSION = 1
NOTICE = "Research use only. This is not a medical device."
_INDEX = "bundle.json"


class WeightsFile(Strict):
    file: str = Field(pattern=r"^\w[\w.\-]*$")
    sha256: str


class Member(Strict):
    recipe: Annotated[Recipe, Field(discriminator="method")]
    folds: list[WeightsFile] = Field(min_length=1)


class Index(Strict):
    format_version: int
    classes: list[str] = Field(min_length=2)
    members: list[Member] = Field(min_length=1)
    card: dict[str, Any]


def write_bundle(
    folder: Path,
    classes: list[str],
    weights: Mapping[Recipe, Sequence[Weights]],
    card: dict[str, Any],
) -> None:
    """The index is written last: until then the folder is not a bundle."""
    members = []
    for recipe, folds in weights.items():
        files = []
        for fold, tensors in enumerate(folds):
            name, content = f"{recipe.name}-fold-{fold}.safetensors", serialize(tensors)
            write_bytes(folder / name, content)
            files.append(WeightsFile(file=name, sha256=hashlib.sha256(content).hexdigest()))
        members.append(Member(recipe=recipe, folds=files))
    index = Index(format_version=FORMAT_VERSION, classes=classes, members=members, card=card)
    write_json(folder / _INDEX, index.model_dump(mode="json"))


def load_bundle(folder: Path) -> tuple[Index, dict[Recipe, list[nn.Module]]]:
    """Takes a bundle, or the run folder that holds one."""
    if (folder / "model" / _INDEX).is_file():
        folder = folder / "model"
    path = folder / _INDEX
    if not path.is_file():
        raise UserError(f"{folder} is not a model: give the model/ folder of a finished run.")
    try:
        fields = json.loads(path.read_bytes())
        require_format(path, fields, FORMAT_VERSION)
        index = Index.model_validate(fields)
    except ValidationError as error:
        raise UserError(f"{path} is damaged: {describe_invalid(error)}.") from error
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from error
    networks = {}
    for member in index.members:
        check_steps(member.recipe.preprocessing)
        networks[member.recipe] = [
            _load_network(folder, file, member.recipe, len(index.classes)) for file in member.folds
        ]
    return index, networks


def _load_network(folder: Path, file: WeightsFile, recipe: Recipe, classes: int) -> nn.Module:
    path = folder / file.file
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise UserError(f"{path} is damaged: its checksum is not the one in {_INDEX}.")
    try:
        return restore_network(recipe, classes, load(content))
    except RuntimeError as error:
        raise UserError(f"{path} does not fit the network that {_INDEX} describes.") from error


def restore_network(recipe: Recipe, classes: int, weights: Weights) -> nn.Module:
    network = build_network(recipe, classes)
    network.load_state_dict(weights)
    return network.eval()

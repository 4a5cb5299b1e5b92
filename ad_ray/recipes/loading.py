"""Find recipes by name or path, and apply `--set`."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from ad_ray.errors import UserError, describe_invalid
from ad_ray.recipes.schema import GradientRecipe, Recipe
from ad_ray.storage import locate

_FOLDER = Path(__file__).parent
_SCHEMAS = {schema.model_fields["method"].default: schema for schema in get_args(Recipe)}
# The networks that the papers compare with, by their timm names.
COMPARED_NETWORKS = (
    *("vgg16", "vgg19", "resnet50", "resnet101", "densenet121", "densenet169"),
    *("inception_v3", "inception_resnet_v2", "efficientnet_b0"),
)


def builtin_names() -> list[str]:
    """Return the names of the recipes that come with the package, sorted."""
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_recipes(names: Sequence[str], overrides: Sequence[str] = ()) -> list[Recipe]:
    """Read and validate recipes.

    Args:
        names: Each is a built-in recipe's name, the path of a TOML file, or a timm network's name.
        overrides: `key=value` changes. Each goes to every recipe that has the key, and one
            whose key no recipe has is refused.
    """
    recipes = [_validate(name, _read(name)) for name in names]
    drafts = [recipe.settable() for recipe in recipes]
    for override in overrides:
        _apply(override, drafts)
    recipes = [_validate(name, draft) for name, draft in zip(names, drafts, strict=True)]
    if len({recipe.name.casefold() for recipe in recipes}) < len(recipes):
        raise UserError("Two recipes have the same name; give each once, or rename one file.")
    return recipes


def with_changes(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    """Return a validated copy of the recipe, with new values for some top-level keys."""
    return _validate(recipe.name, {**recipe.model_dump(), **changes})


def _read(name: str) -> dict[str, Any]:
    path = _FOLDER / f"{name}.toml" if name in builtin_names() else locate(name)
    if not path.is_file():
        import timm  # Only now: it imports torch.

        if not name.endswith(".toml") and timm.is_model(name):
            transfer = {"name": name[:64], "description": f"timm's {name} under a linear head"}
            return {**_read("transfer"), **transfer, "backbones": [name]}
        raise UserError(
            f"There is no recipe '{name}'. Give one of {', '.join(builtin_names())}, "
            f"the path of a TOML file, or a timm network such as {', '.join(COMPARED_NETWORKS)}."
        )
    try:
        return {
            "name": Path(path.name).stem.replace(" ", "-"),
            **tomllib.loads(path.read_bytes().decode("utf-8-sig")),
        }
    except ValueError as error:
        raise UserError(f"Recipe {name} is not valid UTF-8 TOML: {error}") from error


def _validate(name: str, fields: dict[str, Any]) -> Recipe:
    # The default schema also refuses a method that no schema has.
    schema = _SCHEMAS.get(str(fields.get("method")), GradientRecipe)
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        raise UserError(f"Recipe {name}: {describe_invalid(error)}.") from error


def overridden_keys(overrides: Sequence[str]) -> set[str]:
    """Return the keys that these `key=value` overrides set."""
    return {override.partition("=")[0].strip() for override in overrides}


def _apply(override: str, drafts: list[dict[str, Any]]) -> None:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals:
        raise UserError(f"--set takes key=value, not '{override}'.")
    if key == "task":
        raise UserError(f"A run has one task for all its recipes: give --task {text}.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text  # A bare word, such as optimizer=adam.
    section, _, field = key.rpartition(".")
    tables = [draft.get(section) if section else draft for draft in drafts]
    owners = [table for table in tables if isinstance(table, dict) and field in table]
    if not owners:
        known = sorted({known_key for draft in drafts for known_key in draft})
        raise UserError(f"--set: unknown key '{key}'. The keys are {', '.join(known)}.")
    for table in owners:
        table[field] = value

"""Finds damage to a bundle's index that leaves it valid JSON. Each check raises ValueError."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

_FIRST_WITH_A_CHECKSUM = 3


def with_checksum(fields: dict[str, Any]) -> dict[str, Any]:
    """Add a checksum of the values. Unlike one of bytes, it survives other line ends."""
    values = {key: value for key, value in fields.items() if key != "checksum"}
    text = json.dumps(values, sort_keys=True)
    return {**values, "checksum": hashlib.sha256(text.encode()).hexdigest()}


def without_checksum(fields: dict[str, Any]) -> dict[str, Any]:
    """Verify the checksum, where the format has one, and return the other fields."""
    if "checksum" not in fields and fields["format_version"] < _FIRST_WITH_A_CHECKSUM:
        return fields
    if fields != with_checksum(fields):
        raise ValueError("it has changed since it was written. Copy the model again")
    return {key: value for key, value in fields.items() if key != "checksum"}


def require_consistent(index: dict[str, Any]) -> None:
    """Check an index of format 1 or 2, which has no checksum, against its own card."""
    if index["format_version"] >= _FIRST_WITH_A_CHECKSUM:
        return
    try:
        wrong = [part for part, agrees in _agreements(index, index["card"]) if not agrees]
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise ValueError("its card is incomplete") from error
    if wrong:
        raise ValueError(f"it contradicts itself about the {wrong[0]}")


def _agreements(index: dict[str, Any], card: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    names = [member["recipe"]["name"] for member in index["members"]]
    yield "classes", index["classes"] == card["classes"]
    yield "members", names == card["members"]
    yield "phantoms", isinstance(card["synthetic"], bool)
    for name, member in zip(names, index["members"], strict=True):
        files = [f"{name}-fold-{fold}.safetensors" for fold in range(card["folds"])]
        yield "folds", [fold["file"] for fold in member["folds"]] == files
    yield "calibration", bool(index["calibration"]) == card["calibrated"]
    yield "input check", bool(index["input_check"]) == (index["format_version"] == 2)
    for own, level in (("slice", "slice"), ("person", "subject")) if card["calibrated"] else ():
        fitted, told = index["calibration"][own], card["ensemble"][level]
        weights, shares = np.array(fitted["weights"]), [*told["weights"].values()]
        yield "voters", [names[voter] for voter in fitted["voters"]] == [*told["weights"]]
        yield "weights", min(weights) >= 0 and np.allclose(weights / (weights.sum() or 1), shares)
        yield "bias", abs(sum(fitted["bias"])) < 0.01
        yield "sets", all(0 <= limit <= 1 for limit in fitted["plausible_from"])
        subjects = np.sum(card["subject"]["confusion"], axis=1)
        yield "threshold", np.allclose(fitted["prevalence"], subjects / subjects.sum())

"""Class names, from the metadata that Hugging Face keeps in and beside parquet files."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ad_ray.errors import StorageError
from ad_ray.storage import Location, read_within

_MAX_CARD_BYTES = 2**20
_FOLDERS_SEARCHED = 3  # As far as from config/train/0000.parquet to the top.


def read_cards(parquet: Location) -> dict[str, str]:
    """Read the README.md and dataset_infos.json nearest to a parquet file, by file name."""
    cards, folder = {}, parquet
    for _ in range(_FOLDERS_SEARCHED):
        folder = folder.absolute().parent
        for name in ("README.md", "dataset_infos.json"):
            with suppress(OSError, StorageError):  # Folders above the data may be closed to us.
                if content := read_within(folder / name, _MAX_CARD_BYTES):
                    cards[name] = content.decode("utf-8-sig", errors="replace")
        if cards:
            break
    return cards


def class_names(
    column: str, schema_metadata: dict[bytes, bytes], cards: dict[str, str], folders: list[str]
) -> dict[int, str]:
    """Find the name of each class number in `column`. Empty if no metadata names them.

    `folders` are those above the parquet file, which tell which of several configurations is meant.
    """
    for source in (schema_metadata.get(b"huggingface"), *cards.values()):
        with suppress(Exception):  # Free-form YAML or JSON, of which any part may be absent or odd.
            configs = dict(_configs(source or ""))
            meant = [configs[name] for name in (*folders, "default") if name in configs][:1]
            first, *others = (_names(info, column) for info in meant or configs.values())
            if all(other == first for other in others):
                return first
    return {}


def _configs(source: str | bytes) -> Iterator[tuple[str, Any]]:
    from huggingface_hub import DatasetCard

    if isinstance(source, bytes):
        yield "default", json.loads(source)["info"]
    elif source.lstrip().startswith("---"):
        infos = DatasetCard(source).data["dataset_info"]
        for info in infos if isinstance(infos, list) else [infos]:
            yield info.get("config_name", "default"), info
    else:
        yield from json.loads(source).items()


def _names(info: Any, column: str) -> dict[int, str]:
    features = info["features"]
    if isinstance(features, list):  # The README's form.
        features = {f["name"]: f["dtype"]["class_label"] for f in features if f["name"] == column}
    names = features[column]["names"]
    numbered = names.items() if isinstance(names, dict) else enumerate(names)
    return {int(number): str(name) for number, name in numbered}

"""Stored files. Writes are atomic: a reader sees a whole file or none."""

import csv
import io
import json
import os
import re
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

from ad_ray import s3
from ad_ray.errors import UserError

# Spreadsheets run a cell that starts with one of these; a leading apostrophe keeps it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def write_bytes(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_bytes(location: str) -> bytes:
    return s3.read(location) if s3.is_url(location) else Path(location).read_bytes()


def encode_json(content: object) -> bytes:
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


def write_json(path: Path, content: object) -> None:
    write_bytes(path, encode_json(content))


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_guard_cell, header))
    writer.writerows(map(_guard_cell, row) for row in rows)
    write_bytes(path, text.getvalue().encode())


def _guard_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguard_cell(cell: str) -> str:
    """The text that `write_csv` was given for this cell."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def require_format(path: Path | str, content: object, version: int) -> None:
    """Refuses a stored JSON file that has no version, or one from a later release."""
    found = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise UserError(f"{path} is damaged, or was not written by ad-ray: it has no version.")
    if found > version:
        raise UserError(
            f"{path} has format {found}, and this release reads up to {version}. Upgrade ad-ray."
        )

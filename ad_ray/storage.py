"""Stored files, on a disk or on S3. Writes are atomic: a reader sees a whole file or none."""

import csv
import io
import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ad_ray.errors import StorageError, UserError
from ad_ray.s3 import CONNECTIONS, SCHEME, S3Path

HUB_SCHEME = "hf://"

Location = Path | S3Path

# Spreadsheets run a cell that starts with one of these; a leading apostrophe keeps it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_RAYS_FOLDER = re.compile(r"/session_\d{4}-[\d_-]+/")


def locate(text: str | Location) -> Location:
    if isinstance(text, str):
        return S3Path.parse(text) if text.startswith(SCHEME) else Path(text)
    return text


def write_bytes(path: Location, content: bytes) -> None:
    if isinstance(path, S3Path):
        path.put(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def read_within(path: Location, limit: int) -> bytes | None:
    """None for a file of more than `limit` bytes."""
    if isinstance(path, S3Path):
        return content if len(content := path.read_bytes(limit + 1)) <= limit else None
    return path.read_bytes() if path.stat().st_size <= limit else None


def for_each[Result](paths: Sequence[Location], use: Callable[[Location], Result]) -> list[Result]:
    """On S3 several at a time, since each request is mostly waiting."""
    if not any(isinstance(path, S3Path) for path in paths):
        return list(map(use, paths))
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return list(pool.map(use, paths))


def require_visible(*paths: Location) -> None:
    """Called on a worker."""
    for path in paths:
        if not path.exists():
            raise StorageError(
                f"A worker's node cannot see {path}. Use s3://, or a disk that every node has "
                "at the same path."
            )


def is_submitted_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def require_lasting(option: str, path: Location) -> None:
    """A submitted job's working directory is in Ray's temporary folder."""
    if is_submitted_job() and isinstance(path, Path) and _RAYS_FOLDER.search(f"{path.resolve()}/"):
        raise UserError(
            f"{option} {path} is in the job's temporary folder, which Ray deletes. "
            "Use s3://, or an absolute path that every node sees."
        )


def encode_json(content: object) -> bytes:
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


def write_json(path: Location, content: object) -> None:
    write_bytes(path, encode_json(content))


def write_csv(path: Location, header: Iterable[str], rows: Iterable[Sequence[object]]) -> None:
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


def require_format(path: Location, content: object, version: int) -> None:
    """Refuses a stored JSON file that has no version, or one from a later release."""
    found = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise UserError(f"{path} is damaged, or was not written by ad-ray: it has no version.")
    if found > version:
        raise UserError(
            f"{path} has format {found}, and this release reads up to {version}. Upgrade ad-ray."
        )


def metadata_of(safetensors: bytes) -> dict[str, str]:
    """The library reads it only from a file on disk."""
    return json.loads(safetensors[8 : 8 + int.from_bytes(safetensors[:8], "little")])[
        "__metadata__"
    ]

"""Answers for files on disk."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ad_ray.data.decode import read_scan
from ad_ray.data.folders import list_files
from ad_ray.errors import BadImageError, UserError
from ad_ray.inference.predictor import Predictor
from ad_ray.storage import write_bytes, write_csv

Row = dict[str, Any]

_OVERLAY_SUFFIX = ".grad-cam.png"


def expand_folders(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        if path.is_dir():
            files += [path / n for n in list_files(path)[0] if not n.endswith(_OVERLAY_SUFFIX)]
        else:
            files.append(path)
    return files


def predict_each(predictor: Predictor, files: Sequence[Path]) -> Iterator[Row]:
    """A bad file gets a row with `error`, and does not stop the others."""
    for file in files:
        try:
            answer = predictor.predict([predictor.prepare(read_scan(file))]).model_dump()
        except BadImageError as error:
            answer = {"error": str(error)}
        yield {"file": str(file), **answer}


def predict_person(predictor: Predictor, files: Sequence[Path]) -> Row:
    slices = []
    for file in files:
        try:
            slices.append(predictor.prepare(read_scan(file)))
        except BadImageError as error:
            raise UserError(f"{file}: {error}.") from error
    return {"files": [str(file) for file in files], **predictor.predict(slices).model_dump()}


def explain(predictor: Predictor, row: Row, folder: Path) -> Row:
    """Adds `explanations`: an overlay for each of the row's files, of evidence for its label."""
    if "error" in row:
        return row
    written = []
    for file in map(Path, row.get("files") or [row["file"]]):
        picture = predictor.explain(read_scan(file), row["label"])
        # Named by content, so that no other slice's or model's picture is replaced.
        name = f"{file.stem[:48]}.{hashlib.sha256(picture).hexdigest()[:8]}{_OVERLAY_SUFFIX}"
        write_bytes(folder / name, picture)
        written.append(str(folder / name))
    return {**row, "explanations": written}


def describe_input(row: Row) -> str:
    return row.get("file") or f"one person, {len(row['files'])} files"


def write_answers(path: Path, predictor: Predictor, rows: Sequence[Row]) -> None:
    classes = predictor.index.classes

    def cells(row: Row) -> list[object]:
        probabilities = [row.get("probabilities", {}).get(name) for name in classes]
        return [
            describe_input(row),
            row.get("label"),
            *probabilities,
            row.get("error"),
            predictor.notice,
        ]

    write_csv(
        path,
        ["path", "label", *(f"p_{name}" for name in classes), "error", "notice"],
        map(cells, rows),
    )

"""Answers for files on disk."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from ad_ray.data.decode import read_scan
from ad_ray.data.folders import list_files
from ad_ray.errors import BadImageError, UserError
from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor, Slice
from ad_ray.storage import Location, for_each, locate, write_bytes, write_csv

Row = dict[str, Any]

_OVERLAY_SUFFIX = ".grad-cam.png"
_FILES_AT_ONCE = 64


def open_predictor(model: str) -> Predictor:
    return Predictor(load_bundle(model))


def expand_folders(paths: Sequence[Location]) -> list[Location]:
    files: list[Location] = []
    for path in paths:
        if path.is_dir():
            files += [path / n for n in list_files(path)[0] if not n.endswith(_OVERLAY_SUFFIX)]
        else:
            files.append(path)
    return files


def predict_each(predictor: Predictor, files: Sequence[Location]) -> Iterator[Row]:
    """A bad file gets a row with `error`, and does not stop the others."""

    def prepare(file: Location) -> Slice | BadImageError:
        try:
            return predictor.prepare(read_scan(file))
        except BadImageError as error:
            return error

    for start in range(0, len(files), _FILES_AT_ONCE):
        batch = files[start : start + _FILES_AT_ONCE]
        slices = for_each(batch, prepare)
        answers = iter(predictor.predict_many([[one] for one in slices if isinstance(one, dict)]))
        for file, one in zip(batch, slices, strict=True):
            outcome = next(answers).model_dump() if isinstance(one, dict) else {"error": str(one)}
            yield {"file": str(file), **outcome}


def predict_person(predictor: Predictor, files: Sequence[Location]) -> Row:
    slices = []
    for file in files:
        try:
            slices.append(predictor.prepare(read_scan(file)))
        except BadImageError as error:
            raise UserError(f"{file}: {error}.") from error
    return {"files": [str(file) for file in files], **predictor.predict(slices).model_dump()}


def explain(predictor: Predictor, row: Row, folder: Location) -> Row:
    """Adds `explanations`: an overlay for each of the row's files, of evidence for its label."""
    if "error" in row:
        return row
    written = []
    for file in map(locate, row.get("files") or [row["file"]]):
        picture = predictor.explain(read_scan(file), row["label"])
        # Named by content, so that no other slice's or model's picture is replaced.
        stem = PurePath(file.name).stem[:48]
        name = f"{stem}.{hashlib.sha256(picture).hexdigest()[:8]}{_OVERLAY_SUFFIX}"
        write_bytes(folder / name, picture)
        written.append(str(folder / name))
    return {**row, "explanations": written}


def _describe_input(row: Row) -> str:
    return row.get("file") or f"one person, {len(row['files'])} files"


def describe_answer(row: Row) -> str:
    shares = ", ".join(f"{name} {p:.2f}" for name, p in row["probabilities"].items())
    text = f"{_describe_input(row)}: {row['label']} ({shares})"
    if row["plausible"]:
        text += f"; plausible: {', '.join(row['plausible'])}"
    if row["level"] == "person" and row["calibrated_for"] == "slice":
        text += "; too few slices for a whole person, so calibrated as one slice"
    return "\n  ".join([text, *row.get("explanations", [])])


def write_answers(path: Location, predictor: Predictor, rows: Sequence[Row]) -> None:
    classes = predictor.index.classes

    def cells(row: Row) -> list[object]:
        probabilities = [row.get("probabilities", {}).get(name) for name in classes]
        sureness = ["; ".join(row.get("plausible") or []), row.get("calibrated_for")]
        remarks = [row.get("error"), predictor.jury.notice]
        return [_describe_input(row), row.get("label"), *probabilities, *remarks, *sureness]

    shares = [f"p_{name}" for name in classes]
    header = ["path", "label", *shares, "error", "notice", "plausible", "calibrated_for"]
    write_csv(path, header, map(cells, rows))

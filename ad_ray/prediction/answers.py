"""Answers for scans on disk, one by one or as one subject, and their evidence maps."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import PurePath
from typing import Any

from ad_ray.data.limits import PICTURE_SUFFIXES
from ad_ray.errors import BadImageError, UserError
from ad_ray.inference.answer import Answer
from ad_ray.inference.predictor import Predictor, SliceInputs
from ad_ray.prediction.scans import OVERLAY_SUFFIX, ScanFiles
from ad_ray.preprocessing.slicing import decode_slices
from ad_ray.storage import Location, for_each, write_bytes

# An `Answer` as a dictionary, with its `file` or `files`; or a `file` and its `error`.
AnswerRow = dict[str, Any]

_SLICES_AT_ONCE = 64


def predict_each(
    predictor: Predictor, scans: Sequence[ScanFiles], overlays: Location | None = None
) -> Iterator[AnswerRow]:
    """Yield a row for each scan. A bad scan gets one with `error`, and does not stop the others.

    Args:
        overlays: A folder to write evidence maps to, if any are wanted.
    """
    by_place = {scan.place: scan for scan in scans}

    def prepare(place: Location) -> list[SliceInputs] | BadImageError:
        try:
            return predictor.prepare_scan(by_place[place].read())
        except BadImageError as error:
            return error

    are_pictures = all(scan.place.name.lower().endswith(PICTURE_SUFFIXES) for scan in scans)
    waiting = iter(scans)
    while batch := list(islice(waiting, _SLICES_AT_ONCE if are_pictures else 2)):
        prepared = for_each([scan.place for scan in batch], prepare)
        answers = iter(predictor.predict_many([one for one in prepared if isinstance(one, list)]))
        for scan, one in zip(batch, prepared, strict=True):
            if isinstance(one, list):
                answer = next(answers).noting([scan.note])
                yield {"file": str(scan.place), **_as_row(predictor, answer, [scan], one, overlays)}
            else:
                yield {"file": str(scan.place), "error": str(one)}


def answer_for(predictor: Predictor, scans: Sequence[ScanFiles]) -> Answer:
    """Return one answer for all the scans, which must be one subject's."""
    return _answer_subject(predictor, scans)[0]


def _answer_subject(
    predictor: Predictor, scans: Sequence[ScanFiles]
) -> tuple[Answer, list[SliceInputs]]:
    prepared = []
    for scan in scans:
        try:
            prepared.append(predictor.prepare_scan(scan.read()))
        except BadImageError as error:
            raise UserError(f"{scan.place}: {error}.") from error
    slices = predictor.join_scans(prepared, [str(scan.place) for scan in scans])
    return predictor.predict(slices).noting(scan.note for scan in scans), slices


def predict_subject(
    predictor: Predictor, scans: Sequence[ScanFiles], overlays: Location | None
) -> AnswerRow:
    """Return `answer_for` as a row, and write evidence maps if `overlays` names a folder."""
    answer, slices = _answer_subject(predictor, scans)
    row = _as_row(predictor, answer, scans, slices, overlays)
    return {"files": [str(scan.place) for scan in scans], **row}


def _as_row(
    predictor: Predictor,
    answer: Answer,
    scans: Sequence[ScanFiles],
    slices: Sequence[SliceInputs],
    overlays: Location | None,
) -> AnswerRow:
    """With `overlays`, adds `explanations`: each slice under the evidence for the answer."""
    if not overlays:
        return answer.model_dump()
    images, stems, written = [], [], []
    for scan in scans:
        images += (own := decode_slices(scan.read()))
        # A series in the folder "." must not give hidden files.
        title = PurePath(scan.place.name).stem[:48].lstrip(".") or "scan"
        stems += [title + f".{number:02d}" * (len(own) > 1) for number in range(len(own))]
    for stem, picture in zip(stems, predictor.explain(slices, images, answer.label), strict=True):
        # Named by content, so that no other slice's or model's picture is replaced.
        name = f"{stem}.{hashlib.sha256(picture).hexdigest()[:8]}{OVERLAY_SUFFIX}"
        write_bytes(overlays / name, picture)
        written.append(str(overlays / name))
    return {**answer.model_dump(), "explanations": written}


def describe_input(row: AnswerRow) -> str:
    """Name what a row answers for: its file, or one subject's several."""
    files = row.get("files") or [row["file"]]
    return files[0] if len(files) == 1 else f"one person, {len(files)} files"

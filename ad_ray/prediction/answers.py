"""Answers for scans on disk, one by one or as one subject, and their evidence maps."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from ad_ray.data.limits import PICTURE_SUFFIXES
from ad_ray.errors import BadImageError, UserError
from ad_ray.inference.answer import Answer
from ad_ray.inference.predictor import Predictor, SliceInputs
from ad_ray.prediction.scans import OVERLAY_SUFFIX, ScanFiles
from ad_ray.recipes.schema import AXIAL
from ad_ray.storage import Location, for_each, write_bytes

# An `Answer` as a dictionary, with its `file` or `files`; or a `file` and its `error`.
AnswerRow = dict[str, Any]

_SLICES_AT_ONCE = 64


class _Decoded(NamedTuple):
    """A scan that the model takes."""

    files: ScanFiles
    slices: list[SliceInputs]
    kept_images: list[np.ndarray]  # The axial slices of a volume, so that it is prepared only once.

    def images(self, predictor: Predictor) -> list[np.ndarray]:
        """A picture is read again, since it may be large and there may be many."""
        return self.kept_images or predictor.decode_views(self.files.read())[AXIAL]


def _decode(predictor: Predictor, scan: ScanFiles) -> _Decoded:
    views = predictor.decode_views(scan.read())
    slices = list(predictor.check_and_preprocess(views))
    return _Decoded(scan, slices, views[AXIAL] if len(slices) > 1 else [])


def predict_each(
    predictor: Predictor, scans: Sequence[ScanFiles], overlays: Location | None = None
) -> Iterator[AnswerRow]:
    """Yield a row for each scan. A bad scan gets one with `error`, and does not stop the others.

    Args:
        overlays: A folder to write evidence maps to, if any are wanted.
    """
    by_place = {scan.place: scan for scan in scans}

    def prepare(place: Location) -> _Decoded | str:
        try:
            return _decode(predictor, by_place[place])
        except BadImageError as error:
            return str(error)

    are_pictures = all(scan.place.name.lower().endswith(PICTURE_SUFFIXES) for scan in scans)
    waiting = iter(scans)
    while batch := list(islice(waiting, _SLICES_AT_ONCE if are_pictures else 2)):
        prepared = for_each([scan.place for scan in batch], prepare)
        taken = [one.slices for one in prepared if isinstance(one, _Decoded)]
        answers = iter(predictor.predict_many(taken))
        for scan, one in zip(batch, prepared, strict=True):
            if isinstance(one, _Decoded):
                answer = next(answers).noting([scan.note])
                yield {"file": str(scan.place), **_as_row(predictor, answer, [one], overlays)}
            else:
                yield {"file": str(scan.place), "error": one}


def answer_for(predictor: Predictor, scans: Sequence[ScanFiles]) -> Answer:
    """Return one answer for all the scans, which must be one subject's."""
    return _answer_subject(predictor, scans)[0]


def _answer_subject(
    predictor: Predictor, scans: Sequence[ScanFiles]
) -> tuple[Answer, list[_Decoded]]:
    prepared = []
    for scan in scans:
        try:
            prepared.append(_decode(predictor, scan))
        except BadImageError as error:
            raise UserError(f"{scan.place}: {error}.") from error
    slices = predictor.join_scans(
        [one.slices for one in prepared], [str(scan.place) for scan in scans]
    )
    return predictor.predict(slices).noting(scan.note for scan in scans), prepared


def predict_subject(
    predictor: Predictor, scans: Sequence[ScanFiles], overlays: Location | None
) -> AnswerRow:
    """Return `answer_for` as a row, and write evidence maps if `overlays` names a folder."""
    answer, decoded = _answer_subject(predictor, scans)
    row = _as_row(predictor, answer, decoded, overlays)
    return {"files": [str(scan.place) for scan in scans], **row}


def _as_row(
    predictor: Predictor,
    answer: Answer,
    scans: Sequence[_Decoded],
    overlays: Location | None,
) -> AnswerRow:
    """With `overlays`, adds `explanations`: each slice under the evidence for the answer."""
    if not overlays:
        return answer.model_dump()
    slices = [one for scan in scans for one in scan.slices]
    images, stems, written = [], [], []
    for scan in scans:
        images += (own := scan.images(predictor))
        # A series in the folder "." must not give hidden files.
        title = PurePath(scan.files.place.name).stem[:48].lstrip(".") or "scan"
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

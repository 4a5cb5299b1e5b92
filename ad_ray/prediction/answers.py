"""Answers for scans on disk, one by one or as one subject, and their evidence maps."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from ad_ray.errors import BadImageError
from ad_ray.inference.age_origin import ScanAge, joint_age
from ad_ray.inference.answer import Answer
from ad_ray.inference.predictor import Predictor, SliceInputs
from ad_ray.prediction.scans import OVERLAY_SUFFIX, ScanFiles, is_picture, sharing_one_gain
from ad_ray.recipes.schema import AXIAL
from ad_ray.storage import Location, for_each, write_bytes

# An `Answer` as a dictionary, with its `file` or `files`; or those and an `error`.
# It also has the `subject` and `visit` that a table gives.
AnswerRow = dict[str, Any]

_SLICES_AT_ONCE = 64


class _Decoded(NamedTuple):
    """A scan that the model takes."""

    files: ScanFiles
    slices: list[SliceInputs]
    kept_images: list[np.ndarray]  # The axial slices of a volume, so that it is prepared only once.
    age: ScanAge

    def images(self, predictor: Predictor) -> list[np.ndarray]:
        """A picture is read again, since it may be large and there may be many."""
        return self.kept_images or predictor.decode_views(self.files.read())[AXIAL]


def _decode(predictor: Predictor, scan: ScanFiles) -> _Decoded:
    views = predictor.decode_views(contents := scan.read())
    slices = list(predictor.check_and_preprocess(views))
    age = scan.age.or_in_header(predictor.bundle, contents[0])
    return _Decoded(scan, slices, views[AXIAL] if len(slices) > 1 else [], age)


def predict_rows(
    predictor: Predictor,
    scans: Sequence[ScanFiles],
    by_subject: bool,
    overlays: Location | None = None,
) -> Iterator[AnswerRow]:
    """Yield a row for each scan. A bad scan gets one with `error`, and does not stop the others.

    Args:
        by_subject: Give a row for each subject and visit instead. If no table names any, all the
            scans are one subject's, and a bad one raises `UserError`.
        overlays: A folder to write evidence maps to, if any are wanted.
    """
    if not by_subject:
        yield from _predict_each(predictor, scans, overlays)
    elif any(scan.subject for scan in scans):
        yield from _predict_visits(predictor, scans, overlays)
    else:
        yield _predict_subject(predictor, scans, overlays)


def _predict_each(
    predictor: Predictor, scans: Sequence[ScanFiles], overlays: Location | None
) -> Iterator[AnswerRow]:
    by_place = {scan.place: scan for scan in scans}

    def prepare(place: Location) -> _Decoded | str:
        try:
            return _decode(predictor, by_place[place])
        except BadImageError as error:
            return str(error)

    are_pictures = all(is_picture(scan.place) for scan in scans)
    waiting = iter(scans)
    while batch := list(islice(waiting, _SLICES_AT_ONCE if are_pictures else 2)):
        prepared = for_each([scan.place for scan in batch], prepare)
        taken = [one for one in prepared if isinstance(one, _Decoded)]
        ages = [one.age.years for one in taken]
        answers = iter(predictor.predict_many([one.slices for one in taken], ages))
        for scan, one in zip(batch, prepared, strict=True):
            named = {"file": str(scan.place), **_whose(scan)}
            if isinstance(one, _Decoded):
                answer = one.age.record_in(next(answers)).noting([scan.note])
                yield named | _as_row(predictor, answer, [one], overlays)
            else:
                yield named | {"error": one}


def _whose(scan: ScanFiles) -> AnswerRow:
    return {"subject": scan.subject, "visit": scan.visit} if scan.subject else {}


def _predict_visits(
    predictor: Predictor, scans: Sequence[ScanFiles], overlays: Location | None
) -> Iterator[AnswerRow]:
    visits = defaultdict(list)
    for scan in scans:
        if scan.subject:
            visits[scan.subject, scan.visit, scan.age.years].append(scan)
        else:
            yield {"file": str(scan.place), "error": "the table names no subject for it"}
    for own in visits.values():
        try:
            yield _predict_subject(predictor, own, overlays)
        except BadImageError as error:
            yield {**_named_together(own), "error": str(error)}


def answer_for(predictor: Predictor, scans: Sequence[ScanFiles]) -> Answer:
    """Return one answer for all the scans, which must be one subject's."""
    return _answer_subject(predictor, scans)[0]


def _answer_subject(
    predictor: Predictor, scans: Sequence[ScanFiles]
) -> tuple[Answer, list[_Decoded]]:
    prepared = []
    for scan in sharing_one_gain(scans):
        try:
            prepared.append(_decode(predictor, scan))
        except BadImageError as error:
            raise BadImageError(f"{scan.place}: {error}.") from error
    slices = predictor.join_scans(
        [one.slices for one in prepared], [str(scan.place) for scan in scans]
    )
    age = joint_age([one.age for one in prepared])
    answer = age.record_in(predictor.predict(slices, age.years))
    return answer.noting(scan.note for scan in scans), prepared


def _predict_subject(
    predictor: Predictor, scans: Sequence[ScanFiles], overlays: Location | None
) -> AnswerRow:
    answer, decoded = _answer_subject(predictor, scans)
    return _named_together(scans) | _as_row(predictor, answer, decoded, overlays)


def _named_together(scans: Sequence[ScanFiles]) -> AnswerRow:
    return {"files": [str(scan.place) for scan in scans], **_whose(scans[0])}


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
    pictures = predictor.explain(slices, images, answer.label, answer.age)
    for stem, picture in zip(stems, pictures, strict=True):
        # Named by content, so that no other slice's or model's picture is replaced.
        name = f"{stem}.{hashlib.sha256(picture).hexdigest()[:8]}{OVERLAY_SUFFIX}"
        write_bytes(overlays / name, picture)
        written.append(str(overlays / name))
    return {**answer.model_dump(), "explanations": written}


def describe_input(row: AnswerRow) -> str:
    """Name what a row answers for: its file, or one subject's several."""
    files = row.get("files") or [row["file"]]
    who = f"{row.get('subject', 'one person')} {row.get('visit', '')}".strip()
    return files[0] if len(files) == 1 else f"{who}, {len(files)} files"

"""Answers for files on disk."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

from ad_ray.data.decode import PICTURE_SUFFIXES, read_scan
from ad_ray.data.folders import list_files, no_scans
from ad_ray.data.formats.scans import decode_scan
from ad_ray.data.inventory import StoredScan, take_inventory
from ad_ray.data.layouts import select_scans
from ad_ray.errors import BadImageError, UserError
from ad_ray.inference.answer import Answer
from ad_ray.inference.predictor import Predictor, Slice
from ad_ray.storage import Location, for_each, read_within, write_bytes, write_csv

Row = dict[str, Any]

_OVERLAY_SUFFIX = ".grad-cam.png"
_SLICES_AT_ONCE = 64
_FIRST_COLUMNS = ("path", "label")
_LAST_COLUMNS = ("error", "notice", "plausible", "calibrated_for", "risk", "threshold")
_OWN_HEADER = re.compile(
    rb'path,label(,p_[^,"]*|,"p_([^"]|"")*")+,error,notice(,plausible,calibrated_for)?'
    rb"(,risk,threshold)?\r\n"
)
_MOST_ANSWER_BYTES = 2**30
_PAIRED = re.compile(r"(.*\.)(hdr|img)(\.gz)?", re.IGNORECASE)


class Found(NamedTuple):
    """A slice or a volume."""

    place: Location
    files: list[Location]
    note: str = ""

    def read(self) -> list[bytes]:
        return for_each(self.files, read_scan)


def find_scans(paths: Sequence[Location]) -> list[Found]:
    """In the order given. The files of a pair or a DICOM series make one scan."""
    files: list[tuple[Location, bool]] = []
    for path in paths:
        if path.is_dir():
            # A layout may show only in the folder's own name, such as sub-01.
            own = f"{path.absolute().name}/"
            scans = select_scans([own + name for name in list_files(path)[0]])[0]
            names = [name.removeprefix(own) for name in scans]
            files += [(path / name, False) for name in names if not name.endswith(_OVERLAY_SUFFIX)]
        else:
            files.append((path, True))
    scan_of = _group(
        [file for file, _ in files if not file.name.lower().endswith(PICTURE_SUFFIXES)]
    )
    found, seen = [], set()
    for file, was_named in files:
        if file not in scan_of:
            # In a folder, a file with no suffix that is not DICOM is no scan.
            if was_named or file.name.lower().endswith(PICTURE_SUFFIXES):
                found.append(Found(file, [file]))
        elif scan_of[file].place not in seen:
            seen.add(scan_of[file].place)
            found.append(scan_of[file])
    if not found:
        raise no_scans(", ".join(map(str, paths)))
    return found


def _group(files: Sequence[Location]) -> dict[Location, Found]:
    folders: dict[Location, set[str]] = {}
    for file in files:
        folders.setdefault(file.parent, set()).update([file.name, *_partner(file)])

    def as_found(folder: Location, scan: StoredScan) -> Found:
        place = folder if scan.path == "." else folder / scan.path
        return Found(place, [folder / name for name in scan.files], scan.note)

    scans = [as_found(f, scan) for f in folders for scan in take_inventory(f, sorted(folders[f]))]
    return {file: scan for scan in scans for file in scan.files}


def _partner(file: Location) -> list[str]:
    """The name of a pair's other file, if it is there: naming either is enough."""
    if not (match := _PAIRED.fullmatch(file.name)):
        return []
    other = "img" if match[2].lower() == "hdr" else "hdr"
    other = other.upper() if match[2].isupper() else other
    names = (match[1] + other + packed for packed in (match[3] or "", "", ".gz"))
    return list(islice((name for name in names if (file.parent / name).is_file()), 1))


def predict_each(
    predictor: Predictor, scans: Sequence[Found], overlays: Location | None = None
) -> Iterator[Row]:
    """A bad scan gets a row with `error`, and does not stop the others."""
    by_place = {scan.place: scan for scan in scans}

    def prepare(place: Location) -> list[Slice] | BadImageError:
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


def answer_for(predictor: Predictor, scans: Sequence[Found]) -> Answer:
    """One answer for all the scans, which must be one subject's."""
    return predictor.predict(_prepare_subject(predictor, scans)).noting(scan.note for scan in scans)


def _prepare_subject(predictor: Predictor, scans: Sequence[Found]) -> list[Slice]:
    prepared = []
    for scan in scans:
        try:
            prepared.append(predictor.prepare_scan(scan.read()))
        except BadImageError as error:
            raise UserError(f"{scan.place}: {error}.") from error
    predictor.require_one_subject(prepared, [str(scan.place) for scan in scans])
    return [one for slices in prepared for one in slices]


def predict_subject(predictor: Predictor, scans: Sequence[Found], overlays: Location | None) -> Row:
    slices = _prepare_subject(predictor, scans)
    answer = predictor.predict(slices).noting(scan.note for scan in scans)
    row = _as_row(predictor, answer, scans, slices, overlays)
    return {"files": [str(scan.place) for scan in scans], **row}


def _as_row(
    predictor: Predictor,
    answer: Answer,
    scans: Sequence[Found],
    slices: Sequence[Slice],
    overlays: Location | None,
) -> Row:
    """With `overlays`, adds `explanations`: each slice under the evidence for the answer."""
    if not overlays:
        return answer.model_dump()
    images, stems, written = [], [], []
    for scan in scans:
        images += (own := decode_scan(scan.read()))
        # A series in the folder "." must not give hidden files.
        title = PurePath(scan.place.name).stem[:48].lstrip(".") or "scan"
        stems += [title + f".{number:02d}" * (len(own) > 1) for number in range(len(own))]
    for stem, picture in zip(stems, predictor.explain(slices, images, answer.label), strict=True):
        # Named by content, so that no other slice's or model's picture is replaced.
        name = f"{stem}.{hashlib.sha256(picture).hexdigest()[:8]}{_OVERLAY_SUFFIX}"
        write_bytes(overlays / name, picture)
        written.append(str(overlays / name))
    return {**answer.model_dump(), "explanations": written}


def _describe_input(row: Row) -> str:
    files = row.get("files") or [row["file"]]
    return files[0] if len(files) == 1 else f"one person, {len(files)} files"


def describe_answer(row: Row) -> str:
    shares = ", ".join(f"{name} {p:.2f}" for name, p in row["probabilities"].items())
    text = f"{_describe_input(row)}: {row['label']} ({shares})"
    if decision := row["decision"]:
        side = "over" if decision["positive"] else "within"
        text += (
            f"; not {decision['control']}: {decision['probability']:.2f}, "
            f"{side} the threshold of {decision['threshold']:.2f}"
        )
    if row["plausible"]:
        text += f"; plausible: {', '.join(row['plausible'])}"
    if row["level"] == "person" and row["calibrated_for"] == "slice":
        text += "; too few different slices for a whole person, so calibrated as one slice"
    return "\n  ".join([text, *row["notes"], *row.get("explanations", [])])


def require_replaceable(path: Location) -> None:
    """Only an empty file, or the answers of an earlier `predict`, may be overwritten."""
    if not path.exists():
        return
    content = read_within(path, _MOST_ANSWER_BYTES) if path.is_file() else None
    if content is None or (content and not _OWN_HEADER.match(content)):
        raise UserError(
            f"--csv {path} already exists, and is not a table of answers that ad-ray wrote. "
            "Choose another name."
        )


def write_answers(path: Location, predictor: Predictor, rows: Sequence[Row]) -> None:
    classes = predictor.index.classes

    def cells(row: Row) -> list[object]:
        probabilities = [row.get("probabilities", {}).get(name) for name in classes]
        sureness = ["; ".join(row.get("plausible") or []), row.get("calibrated_for")]
        remarks = [row.get("error"), " ".join([predictor.combiner.notice, *row.get("notes", [])])]
        sureness += [(row.get("decision") or {}).get(key) for key in ("probability", "threshold")]
        return [_describe_input(row), row.get("label"), *probabilities, *remarks, *sureness]

    shares = [f"p_{name}" for name in classes]
    write_csv(path, [*_FIRST_COLUMNS, *shares, *_LAST_COLUMNS], map(cells, rows))

"""Look up in a label table the subjects and ages of scans that are to be answered."""

import posixpath
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.formats.reading import peek
from ad_ray.data.inventory import StoredScan
from ad_ray.data.limits import PICTURE_SUFFIXES, read_file
from ad_ray.data.matching import match_rows
from ad_ray.data.subjects import visit_name
from ad_ray.data.tables.cells import NoHeaderError
from ad_ray.data.tables.labels import Entry, path_key, read_label_table
from ad_ray.data.visit_matching import agreed_row
from ad_ray.errors import BadImageError, UserError
from ad_ray.storage import Location

_NOT_DICOM = (*PICTURE_SUFFIXES, ".nii", ".gz", ".mgz", ".mgh", ".img", ".hdr")


class ScanRow(NamedTuple):
    """What a table says of one scan. Anything that it does not say is empty, or None."""

    subject: str = ""
    visit: str = ""
    age: float | None = None


def rows_from_table(
    file: Location, scans: Sequence[tuple[Location, Sequence[Location]]]
) -> list[ScanRow]:
    """Return each scan's subject, its visit, and its age at that visit.

    Args:
        file: A label table. It needs `path` or `subject`, and no labels.
        scans: For each scan, the path that the user knows it by, and its files.
    """
    try:
        # The nearest visit gives the age, whether it was rated or not.
        table = replace(read_label_table(file), has_labels=False)
    except NoHeaderError as error:
        raise UserError(f"{file} needs a header row with age, and path or subject.") from error
    listed = {entry.path for entry in table.entries if entry.path}
    stored = [_as_stored(place, files, listed) for place, files in scans]
    matches = match_rows(Path("/"), stored, table)
    if not any(match.rows or match.too_far for match in matches):
        raise UserError(
            f"{file} has no row for any of these scans, such as {scans[0][0]}. "
            "It needs a path or subject column that names them."
        )
    return [_scan_row(scan, match.rows) for scan, match in zip(stored, matches, strict=True)]


def _scan_row(scan: StoredScan, rows: Sequence[Entry]) -> ScanRow:
    if not rows:
        return ScanRow()
    row = agreed_row(rows)
    return ScanRow(row.subject, visit_name(scan, row), row.checked_age())


def _as_stored(place: Location, files: Sequence[Location], listed: Set[str]) -> StoredScan:
    info = FileInfo("other")
    if not files[0].name.lower().endswith(_NOT_DICOM):
        with suppress(BadImageError):  # Answering the scan names the fault.
            info = peek(read_file(files[0]))
    is_folder = place.name not in {file.name for file in files}
    folder = place if is_folder else place.parent
    start = path_key(str(folder.absolute() if listed else folder))
    names = [_as_listed(posixpath.join(start, file.name), listed) for file in files]
    path = posixpath.dirname(names[0]) if is_folder else names[0]
    return StoredScan(path, tuple(names), "", 1, 0, (), info.patient, "", "", day=info.day)


def _as_listed(path: str, listed: Set[str]) -> str:
    """The table's paths start at a folder that is not known, so find the end that it names.

    A row for the file comes before one for a folder above it, and a longer one before a shorter.
    """
    parts = path.split("/")
    for end in range(len(parts), 0, -1):
        for start in range(end):
            if "/".join(parts[start:end]) in listed:
                return "/".join(parts[start:])
    return path

"""Look up in a label table the ages of scans that are to be answered, which need no label."""

import posixpath
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.formats.reading import peek
from ad_ray.data.inventory import StoredScan
from ad_ray.data.limits import PICTURE_SUFFIXES, read_file
from ad_ray.data.matching import match_rows
from ad_ray.data.tables.labels import path_key, read_label_table
from ad_ray.data.visit_matching import agreed_row
from ad_ray.errors import BadImageError, UserError
from ad_ray.storage import Location

_NOT_DICOM = (*PICTURE_SUFFIXES, ".nii", ".gz", ".mgz", ".mgh", ".img", ".hdr")


def ages_from_table(
    file: Location, scans: Sequence[tuple[Location, Sequence[Location]]]
) -> list[float | None]:
    """Return each scan's age at its own visit, or None where the table gives none.

    Args:
        file: A label table. It needs `age`, and `path` or `subject`.
        scans: For each scan, the path that the user knows it by, and its files.
    """
    table = read_label_table(file)
    listed = {entry.path for entry in table.entries if entry.path}
    stored = [_as_stored(place, files, listed) for place, files in scans]
    # The nearest visit gives the age, whether it was rated or not.
    matches = match_rows(Path(), stored, replace(table, has_labels=False))
    ages = [agreed_row(match.rows).checked_age() if match.rows else None for match in matches]
    if not any(ages):
        raise UserError(
            f"{file} gives no age for any of these scans, such as {scans[0][0]}. It needs an age "
            "column, and a path or subject column that names them."
        )
    return ages


def _as_stored(place: Location, files: Sequence[Location], listed: Set[str]) -> StoredScan:
    info = FileInfo("other")
    if not files[0].name.lower().endswith(_NOT_DICOM):
        with suppress(BadImageError):  # Answering the scan names the fault.
            info = peek(read_file(files[0]))
    is_folder = place.name not in {file.name for file in files}
    folder = path_key(str(place if is_folder else place.parent))
    names = [posixpath.join(folder, file.name) for file in files]
    if listed:
        folder = path_key(str((place if is_folder else place.parent).absolute()))
        names = [_as_listed(posixpath.join(folder, file.name), listed) for file in files]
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

"""Read a `--labels` table: a row an image, with path, label and subject."""

import csv
import io
import posixpath
import unicodedata
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ad_ray.errors import UserError
from ad_ray.storage import Location, read_within, unguard_cell

MAX_TABLE_BYTES = 64 * 2**20
LEFT_OUT_COLUMN = "left_out"  # Honoured, so that a manifest is safe to use as a table.
_COLUMNS = ("path", "label", "subject")
_HEADER_SEARCH_ROWS = 20
_MISSING = {"", "n/a", "#n/a", "na", "nan", "null", "-", "?"}


class Entry(NamedTuple):
    label: str
    subject: str


def path_key(path: str) -> str:
    """One spelling for a path, whichever system wrote it."""
    return posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))


def read_label_table(table: Location, root: Location) -> dict[str, Entry]:
    """Entries by the `path_key` of their path relative to `root`."""
    entries: dict[str, Entry] = {}
    spellings: dict[str, str] = {}
    prefix = path_key(str(root.absolute())) + "/"
    for line, (path, label, subject) in _rows(table):
        where = f"{table}, line {line}"
        for column, cell in zip(_COLUMNS, (path, label, subject), strict=True):
            if cell.casefold() in _MISSING:
                raise UserError(f"{where}: the {column} is missing. Fill it in or drop the row.")
        # Taking s01 and S01 as two people could put one person in two folds.
        if (spelling := spellings.setdefault(subject.casefold(), subject)) != subject:
            raise UserError(f"{where}: subject '{subject}' is also written '{spelling}'; use one.")
        entry = Entry(label, subject)
        if entries.setdefault(path_key(path).removeprefix(prefix), entry) != entry:
            raise UserError(f"{where}: {path} is listed again with another label or subject.")
    return entries


def _rows(table: Location) -> Iterator[tuple[int, list[str]]]:
    if (content := read_within(table, MAX_TABLE_BYTES)) is None:
        raise UserError(f"{table} is larger than {MAX_TABLE_BYTES >> 20} MiB, which is the limit.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{table} is not UTF-8 text; save it as 'CSV UTF-8'.") from error
    try:
        for delimiter in ",;\t":
            reader = csv.reader(
                io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
            )
            rows = ([_tidy(cell) for cell in row] for row in reader)
            top = ([cell.casefold() for cell in row] for row in islice(rows, _HEADER_SEARCH_ROWS))
            header = next((row for row in top if set(_COLUMNS) <= set(row)), None)
            if header:
                break
        if not header:
            raise UserError(f"{table} needs a header row with the columns path, label and subject.")
        if repeated := [name for name in _COLUMNS if header.count(name) > 1]:
            raise UserError(f"{table} has two '{repeated[0]}' columns; keep one.")
        for row in filter(any, rows):
            if any(row[len(header) :]):
                raise UserError(
                    f"{table}, line {reader.line_num}: more cells than the header has. "
                    f"Put quotes around any cell that holds '{delimiter}'."
                )
            cells = dict(zip(header, row, strict=False))
            if not cells.get(LEFT_OUT_COLUMN):
                yield reader.line_num, [cells.get(name, "") for name in _COLUMNS]
    except csv.Error as error:
        raise UserError(f"{table} is not a readable CSV file: {error}.") from error


def _tidy(cell: str) -> str:
    return unguard_cell(unicodedata.normalize("NFC", cell).strip())

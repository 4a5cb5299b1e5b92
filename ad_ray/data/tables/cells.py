"""A CSV, TSV or Excel file's rows as text, from under a header that may follow a title."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ad_ray.errors import UserError
from ad_ray.storage import Location, read_within, unguard_cell

MAX_TABLE_BYTES = 64 * 2**20
_HEADER_SEARCH_ROWS = 20
_MOST_ROWS, _MOST_CELLS = 2**20, 2**24
_EXCEL_ERRORS = {"#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!"}
_MISSING = {"", "n/a", "na", "<na>", "nan", "null", "-", "?", ".", *_EXCEL_ERRORS}
_CONTROL = re.compile(r"[\x00-\x1f]")
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"

Lines = Iterator[tuple[int, Sequence[object]]]


class NoHeaderError(UserError):
    """A table without the columns that are needed."""


class EmptyTableError(UserError):
    """A table with a header and nothing else."""


@dataclass(frozen=True)
class TextTable:
    """A table's cells as text. Columns go by their `column_name`; a missing cell has no key."""

    file: Location
    header: list[str]
    rows: list[tuple[int, dict[str, str]]]  # Each with its line number.
    files: Sequence[Location] = ()  # Each row's own file, if several were joined.

    def where(self, row: int) -> str:
        """Name the file and line of a row, counted from 0."""
        return f"{self.files[row] if self.files else self.file}, line {self.rows[row][0]}"

    def cells(self, column: str) -> list[str]:
        """Return a column's cells, with "" for each that is missing."""
        return [row.get(column, "") if column else "" for _, row in self.rows]

    def filled_column(self, names: Iterable[str]) -> str:
        """Return the first of these column names under which there is a value, or else ""."""
        return self.column(n for n in names if n in self.header and any(self.cells(n)))

    def column(self, names: Iterable[str]) -> str:
        """Return the first of these column names that the table has, or else ""."""
        name = next((name for name in names if name in self.header), "")
        if name and self.header.count(name) > 1:
            raise UserError(f"{self.file} has two '{name}' columns; keep one.")
        return name

    def require_plain_text(self, columns: Sequence[str]) -> None:
        """Refuse control characters in these columns, which an unclosed quote would put there."""
        for number, (_, row) in enumerate(self.rows):
            for name in filter(None, columns):
                if found := _CONTROL.search(row.get(name, "")):
                    raise UserError(
                        f"{self.where(number)}: the {name} holds the character {found[0]!r}. "
                        "Remove it, or the quote before it that is not closed."
                    )


def read_table(file: Location, is_header: Callable[[set[str]], bool], columns: str) -> TextTable:
    """Read a CSV, TSV or Excel file.

    Args:
        file: The table.
        is_header: Tells from a row's column names whether it is the header.
        columns: What a header needs, in words, for the error if there is none.
    """
    if (content := read_within(file, MAX_TABLE_BYTES)) is None:
        raise _too_large(file)
    if content.startswith(_OLD_EXCEL):
        raise UserError(f"{file} is an old or a locked Excel file; save it as plain .xlsx or CSV.")
    is_excel = content.startswith(_ZIP)
    readings = _sheets(file, content) if is_excel else _by_each_delimiter(file, content)
    tables = filter(None, (_under_header(file, lines, is_header) for lines in readings))
    if not (table := next(tables, None)):
        raise NoHeaderError(f"{file} needs a header row with the columns {columns}.")
    if is_excel and next(tables, None):
        raise UserError(f"{file} has several sheets that could be the table; keep one.")
    if not table.rows:
        raise EmptyTableError(f"{file} has no rows under its header.")
    return table


def _too_large(file: Location) -> UserError:
    return UserError(f"{file} holds more than {MAX_TABLE_BYTES >> 20} MiB, which is the limit.")


def _within_limits(file: Location, lines: Lines) -> Lines:
    """Few bytes can make many rows, and in Excel one far cell makes a long row."""
    cells = 0
    for line, row in lines:
        cells += len(row) or 1
        if line > _MOST_ROWS or cells > _MOST_CELLS:
            raise UserError(
                f"{file} has more than {_MOST_ROWS:,} rows or {_MOST_CELLS:,} cells, "
                "which is the limit."
            )
        yield line, row


def _under_header(
    file: Location, lines: Lines, is_header: Callable[[set[str]], bool]
) -> TextTable | None:
    filled = ((n, row) for n, cells in lines if any(row := [_tidy(cell) for cell in cells]))
    top = ([column_name(cell) for cell in row] for _, row in islice(filled, _HEADER_SEARCH_ROWS))
    if not (header := next((row for row in top if is_header(set(row))), None)):
        return None
    rows = []
    for line, row in filled:
        if any(row[len(header) :]):
            raise UserError(
                f"{file}, line {line}: more cells than the header has. "
                "Put quotes around any cell that holds the separator."
            )
        # Joined files repeat the header.
        if any(column_name(cell) != name for cell, name in zip(row, header, strict=False)):
            cells = zip(header, row, strict=False)
            rows.append((line, {k: v for k, v in cells if v.casefold() not in _MISSING}))
    return TextTable(file, header, rows)


def column_name(cell: str) -> str:
    """Normalise a header cell to its letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell).casefold())


def _tidy(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    text = unicodedata.normalize("NFC", "" if cell is None else str(cell))
    return unguard_cell(text.replace("\u200b", "").replace("\ufeff", "").strip())


def _by_each_delimiter(file: Location, content: bytes) -> Iterator[Lines]:
    from bs4.dammit import UnicodeDammit

    # It also knows UTF-16 by its byte-order mark, and so reads all that Excel saves on Windows.
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup

    def lines(delimiter: str) -> Lines:
        stream = io.StringIO(text, newline=None)
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        try:
            yield from _within_limits(file, _numbered(reader))
        except csv.Error as error:
            raise UserError(f"{file} is not a readable CSV file: {error}.") from error

    return map(lines, ",;\t")


def _numbered(reader: Any) -> Lines:
    """By the line that each row starts on."""
    line = 1
    for row in reader:
        yield line, row
        line = reader.line_num + 1


def _sheets(file: Location, content: bytes) -> Iterator[Lines]:
    from openpyxl import load_workbook

    try:
        if sum(m.file_size for m in zipfile.ZipFile(io.BytesIO(content)).infolist()) > (
            MAX_TABLE_BYTES
        ):
            raise _too_large(file)
        with warnings.catch_warnings(action="ignore"):  # About styles, which we do not read.
            book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets: list[list[tuple[int, Sequence[object]]]] = []
            for line, row in _within_limits(file, _visible_rows(book)):
                if line == 1:
                    sheets.append([])
                if row:
                    sheets[-1].append((line, row))
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile and its XML parser raise.
        raise UserError(f"{file} is not a readable .xlsx file; save it again.") from error
    return map(iter, sheets)


def _visible_rows(book: Any) -> Lines:
    for sheet in (one for one in book.worksheets if one.sheet_state == "visible"):
        sheet.reset_dimensions()  # Some programs state too small a size.
        yield from enumerate(sheet.values, start=1)

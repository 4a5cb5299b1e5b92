"""The dates in a table's column, however a spreadsheet wrote them."""

import re
from contextlib import suppress
from datetime import date, datetime

from ad_ray.data.tables.cells import TextTable
from ad_ray.errors import UserError

_TIME = re.compile(r"[T ]+\d{1,2}:\d\d.*")
_YEAR_LAST = re.compile(r"(\d\d?)[/-](\d\d?)[/-](\d{4})|(\d\d?)/(\d\d?)/(\d\d)")
_PLAIN_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d-%b-%Y", "%d-%b-%y"),
    *("%d%b%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_EXCEL_DAY_ZERO = date(1899, 12, 30).toordinal()
_MONTH_FIRST = "acqdate"  # ADNI's archive always writes this column so.
_MONTHS = 12
_WAY_OUT = "Write the dates as YYYY-MM-DD."


def read_days(table: TextTable, column: str) -> list[int | None]:
    """Return each row's date as an ordinal, or None where it is missing."""
    cells = [_TIME.sub("", " ".join(cell.split())) for cell in table.cells(column)]
    rows = {cell: row for row, cell in reversed(list(enumerate(cells))) if cell}
    parts = {c: re.split("[/-]", c) for c in rows if _YEAR_LAST.fullmatch(c)}
    day_first, month_first = (any(int(p[n]) > _MONTHS for p in parts.values()) for n in (0, 1))
    month_first = month_first or (column == _MONTH_FIRST and not day_first)
    unclear = [cell for cell, own in parts.items() if int(own[0]) != int(own[1])]
    if unclear and day_first == month_first:
        raise UserError(
            f"{table.where(rows[unclear[-1]])}: the date '{unclear[-1]}' may have the day or the "
            f"month first. {_WAY_OUT}"
        )
    days = {cell: _day(cell, day_first) for cell in rows}
    if odd := [cell for cell, day in days.items() if day is None]:
        raise UserError(f"{table.where(rows[odd[-1]])}: '{odd[-1]}' is not a date. {_WAY_OUT}")
    return list(map(days.get, cells))


def _day(cell: str, day_first: bool) -> int | None:
    if serial := re.fullmatch(r"(\d{5})([.,]\d+)?", cell):
        return _EXCEL_DAY_ZERO + int(serial[1])
    formats: tuple[str, ...] = _PLAIN_FORMATS
    if _YEAR_LAST.fullmatch(cell):
        start = "%d/%m/" if day_first else "%m/%d/"
        cell, formats = cell.replace("-", "/"), (f"{start}%Y", f"{start}%y")
    elif len(cell) == len("YYYYMMDD") and cell.isdigit():
        formats = ("%Y%m%d",)
    for one in formats:
        with suppress(ValueError):
            return datetime.strptime(cell, one).toordinal()
    return None

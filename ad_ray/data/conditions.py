"""A condition of `--where`: a column, a comparison and a value. It is never run as code."""

import math
import operator
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from ad_ray.data.tables.cells import column_name
from ad_ray.data.tables.numbers import number_in, numbers_in
from ad_ray.errors import UserError, name_some

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_OTHER_SPELLINGS = {"==": "=", "≠": "!=", "≤": "<=", "≥": ">="}
_SIGNS = re.compile("([<>=!≤≥≠]+)")
_QUOTED = re.compile(r"""(["'])(.*)\1""")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_MOST_CHARACTERS = 200


@dataclass(frozen=True)
class Condition:
    """One condition, with its column and value as the user typed them."""

    column: str
    comparison: str
    value: str

    def __str__(self) -> str:
        return f"{self.column}{self.comparison}{self.value}"

    @property
    def key(self) -> str:
        """The same text for every way to type this condition."""
        number = _number(self.value)
        value = _plain(self.value) if number is None else repr(number).removesuffix(".0")
        return f"{column_name(self.column)}{self.comparison}{value}"

    def test(self, cells: Sequence[str]) -> list[bool | None]:
        """Tell whether each cell of a whole column meets it. None is for an empty cell.

        Numbers and dates are compared as such, and anything else as text, without case.
        """
        read, distinct = _reader_for(self.value), list(dict.fromkeys(filter(None, cells)))
        wanted, values = (
            read(self.value),
            dict(zip(distinct, self._read_cells(distinct), strict=True)),
        )
        if self.comparison in ("=", "!=") and read is not _date:
            if read is _plain and values and wanted not in values.values():
                # With !=, a misspelt value would silently keep everybody.
                known = name_some(sorted(values), 8)
                raise UserError(f"--where {self}: no {self.column} is {self.value}, only {known}.")
        elif odd := [repr(cell) for cell, value in values.items() if value is None]:
            kind = "a number" if read is _number else "a date such as 2020-12-31"
            raise UserError(
                f"--where {self} needs every {self.column} to be {kind}, or empty. "
                f"The table has {name_some(odd)}."
            )
        compare = _COMPARISONS[self.comparison]
        return [compare(values[cell], wanted) if cell else None for cell in cells]

    def _read_cells(self, cells: Sequence[str]) -> Sequence[Any]:
        """Read them as the same kind of thing as the value. One that is not gives None."""
        if (read := _reader_for(self.value)) is not _number:
            return list(map(read, cells))
        return [None if math.isnan(one) else one for one in numbers_in(cells, self.column)]


def parse_condition(text: str) -> Condition:
    """Read a condition such as `age>=60`, or raise a `UserError` that says what is wrong."""
    text = " ".join(text.split())
    if len(text) > _MOST_CHARACTERS or not text.isprintable():
        raise UserError(f"--where takes up to {_MOST_CHARACTERS} printable characters.")
    parts = [_unquoted(part.strip()) for part in _SIGNS.split(text)]
    if len(parts) > 3:
        raise UserError(f"--where '{text}' has several comparisons. Give --where once for each.")
    if len(parts) < 3 or not (column_name(parts[0]) and parts[2]):
        raise UserError(
            f"--where '{text}' needs a column, a comparison and a value, such as 'age>=60'. "
            "In a shell, put quotes around it."
        )
    column, sign, value = parts
    if (sign := _OTHER_SPELLINGS.get(sign, sign)) not in _COMPARISONS:
        raise UserError(f"--where '{text}': the comparison must be one of {' '.join(_COMPARISONS)}")
    if _THOUSANDS.fullmatch(value):
        raise UserError(f"--where '{text}': write the number with no comma, as 1500 or 1.5.")
    if sign not in ("=", "!=") and _reader_for(value) is _plain:
        raise UserError(
            f"--where '{text}': {sign} must be followed by a number, or a date such as 2020-12-31."
        )
    return Condition(column, sign, value)


def _unquoted(text: str) -> str:
    return found[2].strip() if (found := _QUOTED.fullmatch(text)) else text


def _reader_for(value: str) -> Callable[[str], Any]:
    return next(read for read in (_number, _date, _plain) if read(value) is not None)


def _number(text: str) -> float | None:
    return None if math.isnan(number := number_in(text)) else number


def _date(text: str) -> date | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text).date()
    return None


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())

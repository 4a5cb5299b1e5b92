"""The codes in ADNI's clinical tables, such as ADNIMERGE and DXSUM."""

import re
from dataclasses import replace

from ad_ray.data.tables.cells import TextTable
from ad_ray.data.tables.numbers import number_in

_CN, _MCI, _DEMENTIA = "CN", "MCI", "Dementia"
_STATES: dict[float, str] = {1: _CN, 2: _MCI, 3: _DEMENTIA}
# Each phase of DXSUM has its own column. DXCHANGE codes a change, of which the end counts.
_CODES = {
    "diagnosis": _STATES,
    "dxchange": _STATES | {4: _MCI, 5: _DEMENTIA, 6: _DEMENTIA, 7: _CN, 8: _MCI, 9: _CN},
    "dxcurren": _STATES,
}
CODED_DIAGNOSES = tuple(_CODES)
_MISSING = re.compile(r"[-\u2212][14]([.,]0+)?")


def is_adni(table: TextTable) -> bool:
    """Tell whether this is one of ADNI's clinical tables, even one cut down to a few columns."""
    names = set(table.header)
    return bool(names & {"ptid", "rid"} and names & {"viscode", "viscode2", "examdate"})


def without_missing_codes(table: TextTable) -> TextTable:
    """Drop the cells that hold -1 or -4, which is how ADNI says that a value is missing."""
    rows = [
        (line, {name: cell for name, cell in row.items() if not _MISSING.fullmatch(cell)})
        for line, row in table.rows
    ]
    return replace(table, rows=rows)


def diagnoses(table: TextTable, column: str) -> tuple[list[str], list[str]]:
    """Return each visit's diagnosis, and the codes that are unknown and so give none."""
    if column not in _CODES or (
        column == "diagnosis" and any(cell[:1].isalpha() for cell in table.cells(column))
    ):
        # An older ADNIMERGE has "NL to MCI".
        return [cell.rpartition(" to ")[2] for cell in table.cells(column)], []
    found, unknown = [], []
    for _, row in table.rows:
        codes = {name: row[name] for name in _CODES if name in row}
        known = (_CODES[name].get(number_in(cell)) for name, cell in codes.items())
        found.append(next(filter(None, known), ""))
        unknown += [] if found[-1] else [f"{name.upper()} {cell}" for name, cell in codes.items()]
    return found, list(dict.fromkeys(unknown))

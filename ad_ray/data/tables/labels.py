"""What a `--labels` table says: a row an image, a scan, a visit or a subject."""

import math
import posixpath
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ad_ray.data.ages import OLDEST, is_possible_age
from ad_ray.data.classes import class_of_rating, standard_names
from ad_ray.data.layouts import subject_key, subject_name
from ad_ray.data.tables import adni, timing
from ad_ray.data.tables.cells import TextTable, read_table
from ad_ray.data.tables.numbers import number_in, numbers_in
from ad_ray.errors import UserError, name_some
from ad_ray.storage import Location

# For each role, the column names that fill it, best first.
_PATH = ("path", "filepath", "imagepath", "file", "filename")
SUBJECT = (
    *("subject", "participantid", "subjectid", "patientid", "ptid", "participant", "patient"),
    "oasisid",
)
_CDR = ("cdr", "cdrtot", "cdglobal", "cdrglobal")
LABEL = (
    *("label", "diagnosis", "dx", "dxchange", "dxcurren", "diagnosisbl", "class", "group"),
    *("researchgroup", *_CDR, "dxbl", "diagnosissc"),
)
_IMAGE = ("imagedataid", "imageid", "imageuid")
_SEX, _SITE = ("sex", "mf", "gender", "ptgender"), ("site", "siteid")
_SCANNER = ("scanner", "scannermodel", "manufacturer", "fldstreng", "fieldstrength")
# These match rows to scans, but are not the subject. An ID, as in OASIS-1, may as well number the
# images, and ADNI's RID is only the end of a subject's ID.
_RID = "rid"
_ID = ("id", "mriid", _RID)
_LEFT_OUT = "leftout"  # Honoured, so that a manifest is safe to use as a table.
_TOTALS = ("total", "totals", "sum", "mean", "average")  # In place of the last subject.
_SEXES = {"f": "F", "female": "F", "m": "M", "male": "M"}
AGE_TARGET = "age"


class Entry(NamedTuple):
    """One row of a label table. What the row lacks is empty, None or NaN."""

    file: Location
    line: int
    path: str
    subject: str
    visit: str
    image: str  # ADNI's image ID.
    day: int | None  # As in `timing.Days`.
    label: str
    age: float
    sex: str
    site: str
    scanner: str
    cells: Mapping[str, str]  # The whole row, by `column_name`.

    def checked_age(self) -> float | None:
        """Return the age, or None. Whole cohorts' tables have faults, so only a used row fails."""
        if math.isnan(self.age):
            return None
        if not is_possible_age(self.age):
            raise UserError(
                f"{self.file}, line {self.line}: the age {self.age:g} is impossible. Give it in "
                f"years, above 0 and up to {OLDEST}, or leave the cell empty."
            )
        return self.age


@dataclass(frozen=True)
class LabelTable:
    """A label table's rows, and which of the optional columns it has."""

    file: Location
    entries: list[Entry]
    has_paths: bool
    has_labels: bool
    has_subjects: bool  # Not where the only names are in a column such as ID.
    notes: list[str]
    days: timing.Days
    target: str = ""  # The column whose numbers are the labels, if one is.
    has_sessions: bool = False  # Whether its visits are named just as in the scans' paths.
    by_rid: bool = False
    rates_visits: bool = True  # False if its rows are visits, but its labels are the subjects'.


def path_key(path: str) -> str:
    """Normalise a path for matching, whichever system wrote it."""
    return posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))


def is_header(names: set[str], target: str = "") -> bool:
    """Tell whether a row of these column names can be a label table's header."""
    values = (*LABEL, *timing.AGE, *filter(None, [target]))
    path, subject, value = (bool(names & set(role)) for role in (_PATH, SUBJECT, values))
    return path + subject + value > 1 or (value and bool(names & set(_ID)))


def read_label_table(file: Location, target: str = "") -> LabelTable:
    """Read a `--labels` table, finding each column under any of its usual names.

    Args:
        target: The `column_name` of a column whose numbers are to be the labels.
    """
    needed = f"{target or 'label'}, and path or subject"
    return describe_rows(read_table(file, lambda names: is_header(names, target), needed), target)


def describe_rows(
    table: TextTable, target: str = "", preferred: Collection[str] = ()
) -> LabelTable:
    """Work out what each row says. A label column among `preferred` comes before any other."""
    if _LEFT_OUT in table.header:
        table = replace(table, rows=[one for one in table.rows if _LEFT_OUT not in one[1]])
    if adni.is_adni(table):
        table = adni.without_missing_codes(table)
    path, subject = map(table.column, (_PATH, SUBJECT))
    # ADNI's tables also have an ID, which numbers their rows.
    name = subject or ("" if path else table.column([_RID] * adni.is_adni(table) + [*_ID]))
    if table.cells(name)[-1:] and table.cells(name)[-1].casefold() in _TOTALS:
        table = replace(table, rows=table.rows[:-1])
    label = target or _label_column(table, preferred)
    table.require_plain_text([path, name, label])
    subjects = list(map(subject_name, table.cells(name)))
    _require_one_spelling(table, subjects)
    visits = timing.read_visits(table, table.cells(name))
    days = timing.read_row_days(table, subjects, visits)
    ages = timing.read_ages(table, subjects, visits, days)
    if target and target not in table.header and target != AGE_TARGET:
        columns = name_some(filter(None, table.header), 30)
        raise UserError(f"{table.file} has no column '{target}', only {columns}.")
    if target == table.filled_column(timing.VISIT_AGE):
        target = target and AGE_TARGET
    labels, notes = (_values(table, target, ages), []) if target else _labels(table, label)
    entries = map(
        Entry,
        table.files or [table.file] * len(table.rows),
        [line for line, _ in table.rows],
        [cell and path_key(cell) for cell in table.cells(path)],
        subjects,
        visits,
        table.cells(table.column(_IMAGE)),
        days.of_rows,
        labels,
        ages,
        [_SEXES.get(cell.casefold(), cell) for cell in table.cells(table.column(_SEX))],
        table.cells(table.column(_SITE)),
        table.cells(table.column(_SCANNER)),
        [row for _, row in table.rows],
    )
    stated = dict.fromkeys(table.cells(table.filled_column(timing.AGE)))
    if odd := [repr(cell) for cell in stated if cell and math.isnan(timing.age_in(cell))]:
        notes.append(
            f"These ages in {table.file.name} are not in years, so unused: {name_some(odd)}."
        )
    if not {age for age in ages if not math.isnan(age)} <= set(map(timing.age_in, stated)):
        notes.append(f"{table.file.name} gives ages at baseline, so the time since then is added.")
    return LabelTable(
        table.file,
        list(entries),
        has_paths=bool(path),
        has_labels=bool(label),
        has_subjects=bool(subject),
        notes=notes,
        days=days,
        target=target,
        has_sessions=bool(table.filled_column(timing.SESSION)),
        by_rid=name == _RID,
    )


def _label_column(table: TextTable, preferred: Collection[str]) -> str:
    label = table.column([*(name for name in LABEL if name in preferred), *LABEL])
    # OASIS-2's Group describes a subject's whole course, and its CDR the visit.
    if label == "group" and (
        "mriid" in table.header
        or "converted" in map(str.casefold, table.cells(label))
        or any(subject_name(cell).startswith("OAS2") for cell in table.cells("subjectid"))
    ):
        return table.column(_CDR) or label
    return label


def _labels(table: TextTable, column: str) -> tuple[list[str], list[str]]:
    """Each row's class, and notes on how they were read."""
    labels, name, notes = table.cells(column), table.file.name, []
    others = [one for one in LABEL if one in table.header and one != column]
    if not column:
        notes.append(f"{name} has no label column, so the folders give the classes.")
    elif column in _CDR:
        labels = [_rated(table, *pair) for pair in enumerate(labels)]
    elif adni.is_adni(table) and column != LABEL[0]:
        labels, unknown = adni.diagnoses(table, column)
        others = [one for one in others if not {one, column} <= {*adni.CODED_DIAGNOSES}]
        if unknown:
            notes.append(f"These codes in {name} are unknown, so unused: {name_some(unknown)}.")
    if others and column != LABEL[0]:
        notes.append(
            f"The labels are the '{column}' column of {name}, not '{others[0]}'. "
            "To use another, name it 'label'."
        )
    return standard_names(labels), notes


def _rated(table: TextTable, row: int, cell: str) -> str:
    if cell and not (name := class_of_rating(number_in(cell))):
        raise UserError(f"{table.where(row)}: CDR '{cell}' is not 0, 0.5, 1, 2 or 3.")
    return cell and name


def _values(table: TextTable, target: str, ages: list[float]) -> list[str]:
    """A target's numbers as text, so that they are matched to scans as labels are."""
    numbers = ages
    if target != AGE_TARGET:
        cells = table.cells(table.column([target]))
        numbers = numbers_in(cells, target)
        for row, (cell, number) in enumerate(zip(cells, numbers, strict=True)):
            if cell and math.isnan(number):
                raise UserError(f"{table.where(row)}: the {target} '{cell}' is not a number.")
    if all(map(math.isnan, numbers)):
        raise UserError(f"{table.file} has no value of {target} in any row.")
    return ["" if math.isnan(number) else repr(number) for number in numbers]


def _require_one_spelling(table: TextTable, subjects: list[str]) -> None:
    """Taking s01 and S01, or 7 and 007, as two subjects could put one subject in two folds."""
    spellings: dict[str, str] = {}
    for row, subject in enumerate(subjects):
        if (spelling := spellings.setdefault(subject_key(subject), subject)) != subject:
            raise UserError(
                f"{table.where(row)}: subject '{subject}' is also written '{spelling}'; use one."
            )

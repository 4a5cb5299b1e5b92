"""What a `--labels` table says: a row an image, a scan or a subject."""

import math
import posixpath
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ad_ray.data.classes import class_of_rating, standard_names
from ad_ray.data.layouts import subject_key, subject_name
from ad_ray.data.tables.cells import TextTable, column_name, read_table
from ad_ray.errors import UserError, name_some
from ad_ray.storage import Location

# For each role, the column names that fill it, best first.
_PATH = ("path", "filepath", "imagepath", "file", "filename")
SUBJECT = ("subject", "participantid", "subjectid", "patientid", "ptid", "participant", "patient")
LABEL = ("label", "diagnosis", "diagnosisbl", "dx", "class", "group", "researchgroup", "cdr")
_VISIT = ("imagedataid", "imageid", "imageuid", "sessionid")
_AGE, _SEX, _SITE = ("age", "agebl"), ("sex", "mf", "gender", "ptgender"), ("site", "siteid")
_ID = "id"  # OASIS-1's sessions. Elsewhere it may as well number the images.
_LEFT_OUT = "leftout"  # Honoured, so that a manifest is safe to use as a table.
_SEXES = {"f": "F", "female": "F", "m": "M", "male": "M"}
_OLDEST = 120


class Entry(NamedTuple):
    """One row of a label table. What the row lacks is empty, or NaN."""

    line: int
    path: str
    subject: str
    visit: str
    label: str
    age: float
    sex: str
    site: str
    scanner: str
    cells: Mapping[str, str]  # The whole row, by `column_name`.


@dataclass(frozen=True)
class LabelTable:
    """A label table's rows, and which of the optional columns it has."""

    file: Location
    entries: list[Entry]
    has_paths: bool
    has_labels: bool
    has_subjects: bool  # Not where the only names are in a column called ID.
    notes: list[str]


def path_key(path: str) -> str:
    """Normalise a path for matching, whichever system wrote it."""
    return posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))


def _is_header(names: set[str], target: str) -> bool:
    values = (*LABEL, *_AGE, target or _AGE[0])
    path, subject, label = (bool(names & set(role)) for role in (_PATH, SUBJECT, values))
    return path + subject + label > 1 or (label and _ID in names)


def read_label_table(file: Location, target: str = "") -> LabelTable:
    """Read a `--labels` table, finding each column under any of its usual names."""
    table = read_table(
        file, lambda names: _is_header(names, column_name(target)), "label, and path or subject"
    )
    path, subject, label = map(table.column, (_PATH, SUBJECT, LABEL))
    name = subject or ("" if path else table.column([_ID]))
    table.require_plain_text([path, name, label])
    visit, age, sex, site = map(table.column, (_VISIT, _AGE, _SEX, _SITE))
    rows = [(line, row) for line, row in table.rows if not row.get(_LEFT_OUT)]

    def cells(column: str) -> list[str]:
        return [row.get(column, "") if column else "" for _, row in rows]

    lines, labels = [line for line, _ in rows], cells(label)
    if label == "cdr":
        labels = [_rated(table, *pair) for pair in zip(lines, labels, strict=True)]
    subjects = list(map(subject_name, cells(name)))
    _require_one_spelling(table, lines, subjects)
    entries = map(
        Entry,
        lines,
        [cell and path_key(cell) for cell in cells(path)],
        subjects,
        cells(visit),
        standard_names(labels),
        map(_age, cells(age)),
        [_SEXES.get(cell.casefold(), cell) for cell in cells(sex)],
        cells(site),
        cells(table.column(["scanner"])),
        [row for _, row in rows],
    )
    notes = []
    if not label:
        notes.append(f"{file.name} has no label column, so the folders give the classes.")
    elif label != LABEL[0] and (others := [n for n in LABEL if n in table.header][1:]):
        notes.append(
            f"The labels are the '{label}' column of {file.name}, not '{others[0]}'. "
            "To use another, name it 'label'."
        )
    if odd := [repr(cell) for cell in dict.fromkeys(cells(age)) if cell and math.isnan(_age(cell))]:
        notes.append(f"These ages in {file.name} are not in years, so unused: {name_some(odd)}.")
    return LabelTable(file, list(entries), bool(path), bool(label), bool(subject), notes)


def number_in(cell: str) -> float:
    """Ages and ratings are small, so a comma can only be a decimal one."""
    try:
        return float(unicodedata.normalize("NFKC", cell).replace(",", "."))
    except ValueError:
        return math.nan


def _rated(table: TextTable, line: int, cell: str) -> str:
    if cell and not (name := class_of_rating(number_in(cell))):
        raise UserError(f"{table.file}, line {line}: CDR '{cell}' is not 0, 0.5, 1, 2 or 3.")
    return cell and name


def _age(cell: str) -> float:
    years = number_in(cell.removesuffix("+"))  # BIDS writes 89+.
    return years if 0 < years <= _OLDEST else math.nan


def _require_one_spelling(table: TextTable, lines: list[int], subjects: list[str]) -> None:
    """Taking s01 and S01, or 7 and 007, as two subjects could put one subject in two folds."""
    spellings: dict[str, str] = {}
    for line, subject in zip(lines, subjects, strict=True):
        if (spelling := spellings.setdefault(subject_key(subject), subject)) != subject:
            raise UserError(
                f"{table.file}, line {line}: subject '{subject}' is also written '{spelling}'; "
                "use one."
            )

"""When each row of a label table was recorded: its visit, its day, and the age at that time."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ad_ray.data.ages import DAYS_A_YEAR, is_possible_age
from ad_ray.data.layouts import BASELINE, days_from_entry, session_in, study_of, visit_key
from ad_ray.data.tables.adni import is_adni
from ad_ray.data.tables.cells import TextTable
from ad_ray.data.tables.dates import read_days
from ad_ray.data.tables.numbers import number_in
from ad_ray.errors import UserError

# For each role, the column names that fill it, best first.
SESSION = ("sessionid", "mriid", "mrid", "oasissessionlabel", "adrcadrcclinicaldataid")
_VISIT = ("viscode2", "viscode", "visit", "session", "visitid", "timepoint")
_DATE = (
    *("acqdate", "acqtime", "scandate", "mridate", "studydate"),
    *("examdate", "examinationdate", "visdate", "visitdate"),
)
VISIT_AGE = ("age", "ageatvisit", "ageatscan", "ageyears")
_BASELINE_AGE = ("agebl", "ageatentry", "ageatbaseline", "baselineage")
AGE = (*VISIT_AGE, *_BASELINE_AGE)
_YEARS = re.compile(r"\s*(\+|y|yrs?|years?)$", re.IGNORECASE)  # BIDS writes 89+.
MONTH_VISIT = re.compile(r"m(\d{1,3})")


class Days(NamedTuple):
    """The day of each row."""

    of_rows: list[int | None]  # A date's ordinal or, as in OASIS-3, the days from entry.
    from_entry: bool = False
    problem: str = ""  # Why the dates cannot be read. It matters only if they are needed.


def read_visits(table: TextTable, names: Sequence[str]) -> list[str]:
    """Return each row's visit, from its own column or else from the end of the subject's ID."""
    column = table.filled_column([*SESSION, *_VISIT])
    table.require_plain_text([column])
    visits = [(study_of(cell) and session_in(cell)) or cell for cell in table.cells(column)]
    # OASIS-1's second sessions are rescans, which share the rating of the first.
    in_names = ("" if study_of(name) == "OASIS-1" else _session_after(name) for name in names)
    return [visit or other for visit, other in zip(visits, in_names, strict=True)]


def _session_after(name: str) -> str:
    return session_in(name) if study_of(name) or "ses-" in name else ""


def read_row_days(table: TextTable, subjects: Sequence[str], visits: Sequence[str]) -> Days:
    """Read each row's day."""
    counted = list(map(_day_from_entry, visits, table.cells("daystovisit")))
    if any(day is not None for day in counted):
        return Days(counted, from_entry=True)
    # With one row a subject, a mere "date" may be that of anything.
    repeats = len(set(subjects)) < len(subjects)
    try:
        return Days(read_days(table, table.filled_column([*_DATE, *["date"] * repeats])))
    except UserError as error:
        return Days([None] * len(subjects), problem=str(error))


def _day_from_entry(visit: str, cell: str) -> int | None:
    if (day := days_from_entry(visit)) is not None:
        return day
    # Days are whole, so a mark before three digits is one of thousands.
    number = number_in(re.sub(r"[.,\s](?=\d{3}$)", "", cell))
    return None if math.isnan(number) else round(number)


def age_in(cell: str) -> float:
    """Read an age in years, possible or not, or else return NaN."""
    return number_in(_YEARS.sub("", cell))


def read_ages(
    table: TextTable, subjects: Sequence[str], visits: Sequence[str], days: Days
) -> list[float]:
    """Return the age at each row's own time, or NaN. An impossible age is left as it is."""
    ages, at_baseline = (
        list(map(age_in, table.cells(table.filled_column(names))))
        for names in (VISIT_AGE, _BASELINE_AGE)
    )
    if is_adni(table) and _is_constant(ages, subjects) and not all(map(math.isnan, ages)):
        ages, at_baseline = [math.nan] * len(ages), ages  # ADNIMERGE's AGE.
    if all(map(math.isnan, at_baseline)):
        return ages
    later = map(aged, at_baseline, _years_from_baseline(table, subjects, visits, days))
    return [other if math.isnan(age) else age for age, other in zip(ages, later, strict=True)]


def aged(age: float, years: float) -> float:
    """Add to a possible age, and keep an impossible one for the error that names it."""
    return round(age + years, 2) if years and is_possible_age(age) else age


def _is_constant(ages: Sequence[float], subjects: Sequence[str]) -> bool:
    known = {pair for pair in zip(subjects, ages, strict=True) if not math.isnan(pair[1])}
    return len(known) == len({subject for subject, _ in known})


def _years_from_baseline(
    table: TextTable, subjects: Sequence[str], visits: Sequence[str], days: Days
) -> list[float]:
    """By the most exact clue that each row has."""
    dated: dict[str, list[tuple[bool, int]]] = defaultdict(list)
    for subject, visit, day in zip(subjects, visits, days.of_rows, strict=True):
        dated[subject] += [] if day is None else [(visit_key(visit) != BASELINE, day)]
    firsts = {subject: min(own, default=(True, 0)) for subject, own in dated.items()}

    def years(cell: str, subject: str, visit: str, day: int | None) -> float:
        lacks_baseline, first = (False, 0) if days.from_entry else firsts[subject]
        month = MONTH_VISIT.fullmatch(visit_key(visit))
        if not math.isnan(stated := number_in(cell)):
            return stated
        if month and (day is None or lacks_baseline):
            return int(month[1]) / 12
        return 0 if day is None else (day - first) / DAYS_A_YEAR

    return list(map(years, table.cells("yearsbl"), subjects, visits, days.of_rows))

"""Choose among a subject's rows the one that describes a scan: its visit's, or the nearest."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from ad_ray.data.ages import DAYS_A_YEAR
from ad_ray.data.inventory import StoredScan
from ad_ray.data.layouts import date_in, days_from_entry, image_in, image_key, session_in, visit_key
from ad_ray.data.tables.labels import Entry, LabelTable
from ad_ray.data.tables.timing import MONTH_VISIT, aged
from ad_ray.errors import UserError

# ADNI rates its subjects every six or twelve months, and OASIS-3 most of its own every year.
WINDOW_DAYS = 180


class Match(NamedTuple):
    """The rows that may describe one scan."""

    rows: list[Entry]  # With the age on the day of the scan.
    days_apart: int = 0  # From a rating that was chosen as the nearest.
    too_far: bool = False  # Whether its subject has ratings, but none within the window.


def match_visits(
    scans: Sequence[StoredScan], rows: Sequence[list[Entry]], table: LabelTable
) -> list[Match]:
    """Narrow down the rows of each scan's subject."""
    words = [_words_in(scan.files[0]) for scan in scans]
    # A word that every path has, such as T1 or v2, tells no visit from another.
    common = set.intersection(*words) if words else set()
    named = list(map(_naming_its_visit, scans, (own - common for own in words), rows))
    # A column called "visit" may name the visits in other words than the paths do.
    in_same_words = table.has_sessions or any(named)
    return [_match(*one, table, in_same_words) for one in zip(scans, rows, named, strict=True)]


def _words_in(path: str) -> set[str]:
    """Without bare numbers, which are more often slices than visits."""
    return {word for word in re.split(r"[/_\-. ]", path) if word and not word.isdigit()}


def _naming_its_visit(scan: StoredScan, words: set[str], rows: list[Entry]) -> list[Entry]:
    if not any(row.visit for row in rows):
        return []
    keys = set(map(visit_key, [session] if (session := session_in(scan.files[0])) else words))
    return [row for row in rows if row.visit and visit_key(row.visit) in keys]


def _match(
    scan: StoredScan, rows: list[Entry], named: list[Entry], table: LabelTable, in_same_words: bool
) -> Match:
    image, day = image_in(scan.files[0]), _day_of(scan, table)
    if not session_in(scan.files[0]) and table.rates_visits and any(_is_near(r, day) for r in rows):
        named = []  # A date is surer than a word that happens to name a visit.
    own = [row for row in rows if image and image_key(row.image) == image] or named
    rated = [row for row in rows if row.label or not table.has_labels]
    if any(row.label or not table.has_labels for row in own):
        return Match([_on_day(row, day, scan) for row in own])
    if not table.rates_visits:
        return Match([row._replace(visit="", age=math.nan) if row.visit else row for row in rows])
    if day is None and own:
        day = own[0].day
    if day is not None and rated and table.days.problem:
        raise UserError(table.days.problem)
    gaps = [
        (abs(row.day - day), row.day, row)
        for row in rated
        if row.day is not None and day is not None
    ]
    if gaps:
        nearest = min(gap[:2] for gap in gaps)  # Of two equally near, the earlier.
        if nearest[0] > WINDOW_DAYS:
            return Match([], too_far=True)
        return Match([_on_day(gap[2], day, scan) for gap in gaps if gap[:2] == nearest], nearest[0])
    is_unlisted = (image and all(row.image for row in rows)) or (
        in_same_words and session_in(scan.files[0]) and all(row.visit for row in rows)
    )
    return Match(own or ([] if is_unlisted else rows))


def _day_of(scan: StoredScan, table: LabelTable) -> int | None:
    if table.days.from_entry:
        return days_from_entry(session_in(scan.files[0]))
    return _date_of(scan)


def _date_of(scan: StoredScan) -> int | None:
    with suppress(ValueError):
        return date.fromisoformat(date_in(scan.files[0])).toordinal()
    return scan.day or None


def _is_near(row: Entry, day: int | None) -> bool:
    return day is not None and row.day is not None and abs(day - row.day) <= WINDOW_DAYS


def _on_day(row: Entry, day: int | None, scan: StoredScan) -> Entry:
    """A row that names the scan but is dated far from it has a shifted date, so keeps its age."""
    if day is None or row.day is None or not _is_near(row, day):
        return row
    return _older_by(row, day - row.day, scan)


def _older_by(row: Entry, days: float, scan: StoredScan) -> Entry:
    years = days / DAYS_A_YEAR
    # Any finer, and the age would give away the day in a DICOM header.
    return row._replace(age=aged(row.age, round(years, 1) if scan.day else years))


def with_later_ages(scans: Sequence[StoredScan], matches: Sequence[Match]) -> list[Match]:
    """Where one undated row serves several visits, take its age for that of the earliest."""
    served: dict[object, list[int]] = defaultdict(list)
    for number, match in enumerate(matches):
        if len(match.rows) == 1 and (row := match.rows[0]).day is None and not row.visit:
            served[row.file, row.line].append(number)
    result = list(matches)
    for numbers in (numbers for numbers in served.values() if len(numbers) > 1):
        for clock in (_date_of, _days_in_study):
            days = [day for number in numbers if (day := clock(scans[number])) is not None]
            if len(days) == len(numbers):
                first = min(days)
                for number, day in zip(numbers, days, strict=True):
                    row = _older_by(matches[number].rows[0], day - first, scans[number])
                    result[number] = matches[number]._replace(rows=[row])
                break
    return result


def _days_in_study(scan: StoredScan) -> float | None:
    session = session_in(scan.files[0])
    month = MONTH_VISIT.fullmatch(visit_key(session))
    return int(month[1]) * DAYS_A_YEAR / 12 if month else days_from_entry(session)


def agreed_row(rows: Sequence[Entry]) -> Entry:
    """Make one row of several, with only what they agree on. Each one's age must be possible."""
    if len(rows) == 1:
        return rows[0]
    ages = {age for row in rows if (age := row.checked_age())}
    visits = {row.visit for row in rows}
    values: dict[str, set[str]] = {}
    for row in rows:
        for name, cell in row.cells.items():
            values.setdefault(name, set()).add(cell)
    return rows[0]._replace(
        age=ages.pop() if len(ages) == 1 else math.nan,
        visit=visits.pop() if len(visits) == 1 else "",
        cells={name: own.pop() for name, own in values.items() if len(own) == 1},
    )

"""Which ages are possible, and the age that a DICOM header gives."""

import re
from contextlib import suppress
from datetime import date

OLDEST = 120
DAYS_A_YEAR = 365.25
_HEADER_AGE = re.compile(r"(\d{1,3})Y?")


def is_possible_age(years: float) -> bool:
    """Tell whether a living person can be this many years old."""
    return 0 < years <= OLDEST


def header_date(value: object) -> date | None:
    """Read a DICOM date, or return None if it is missing or damaged."""
    with suppress(ValueError):
        return date.fromisoformat(str(value))
    return None


def header_age(stated: object, born: date | None, scanned: date | None) -> float | None:
    """Return PatientAge, or else the age on the day of the scan, or else None.

    It is in whole years, since a finer age would give the birth date away.
    """
    if found := _HEADER_AGE.fullmatch(str(stated).strip().upper()):
        years = int(found[1])
    # Anonymising often puts the first of January, of any year, in place of a birth date.
    elif born and scanned and (birthday := (born.month, born.day)) != (1, 1):
        years = scanned.year - born.year - ((scanned.month, scanned.day) < birthday)
    else:
        return None
    return float(years) if is_possible_age(years) else None

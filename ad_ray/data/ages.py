"""Which ages are possible, and the age that a DICOM header gives."""

import re
from contextlib import suppress
from datetime import date

OLDEST = 120
DAYS_A_YEAR = 365.25
# Anonymising leaves ages such as 000Y, 001Y and 099Y, and these birth dates.
_HEADER_YEARS = range(18, 99)
_STAND_IN_BIRTHS = (date(1900, 1, 1), date(1901, 1, 1), date(1970, 1, 1))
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
    if born in _STAND_IN_BIRTHS:  # The scanner works the stated age out from it.
        return None
    if found := _HEADER_AGE.fullmatch(str(stated).strip().upper()):
        years = int(found[1])
    # Anonymising often puts the first of January, of any year, in place of a date.
    elif born and scanned and (1, 1) not in (days := [(d.month, d.day) for d in (born, scanned)]):
        years = scanned.year - born.year - (days[1] < days[0])
    else:
        return None
    return float(years) if years in _HEADER_YEARS else None

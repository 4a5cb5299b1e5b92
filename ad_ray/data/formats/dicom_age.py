"""The age in a DICOM header, as far as it can be trusted after anonymising."""

import re
from contextlib import suppress
from typing import NamedTuple

from ad_ray.data.formats.reading import peek
from ad_ray.data.limits import refusing_damage
from ad_ray.errors import BadImageError

_AGE = re.compile(r"(\d{1,3}(?:\.\d+)?) ?([DWMY]?)", re.ASCII)
_UNITS_A_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12, "Y": 1, "": 1}
_YOUNGEST, _OLDEST = 18, 98  # Beyond these lie placeholders such as 000Y, 001Y, 099Y and 999Y.
_CEILING = 90  # HIPAA's rule for anonymising makes all older ages one group.
# A scanner works out the age from whatever birth date was typed in.
_MADE_UP_BIRTH_DATES = ("19000101", "19010101", "19700101")


class HeaderAge(NamedTuple):
    """An age in years, if there is one to use, and a clause on any doubt about it."""

    years: float | None = None
    note: str = ""


def age_in_header(content: bytes) -> HeaderAge:
    """Read a file's PatientAge. It is not worked out from dates, since anonymisers shift those."""
    if peek(content).kind == "dicom":
        from ad_ray.data.formats.dicom_file import read_tags

        with suppress(BadImageError), refusing_damage():
            tags = read_tags(content)
            return _judge(str(tags.get("PatientAge") or ""), str(tags.get("PatientBirthDate")))
    return HeaderAge()


def _judge(age: str, birth_date: str) -> HeaderAge:
    if not (age := age.strip().upper()):
        return HeaderAge()
    found = _AGE.fullmatch(age)
    years = float(found[1]) / _UNITS_A_YEAR[found[2]] if found else 0
    if not _YOUNGEST <= years <= _OLDEST or birth_date in _MADE_UP_BIRTH_DATES:
        return HeaderAge(None, "the age in its header may be a placeholder, so it is not used")
    if years == _CEILING:
        return HeaderAge(years, f"an anonymised header gives {_CEILING} for every older age too")
    return HeaderAge(years)

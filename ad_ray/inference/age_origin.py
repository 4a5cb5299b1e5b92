"""Which age an answer uses: one that the user states, or else that in the scans' headers."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from ad_ray.data.formats.reading import peek
from ad_ray.errors import UserError
from ad_ray.inference.age import require_possible_age
from ad_ray.inference.answer import Answer
from ad_ray.inference.bundle import Bundle

MOST_AGE_CHARACTERS = 32
_CEILING = 90  # HIPAA's rule for anonymising makes this and all older ages one group.
_MAY_BE_OLDER = f"an anonymised header says {_CEILING} for every older age too"


class ScanAge(NamedTuple):
    """The age in years at a scan, and where it came from. The default is an unknown age."""

    years: float | None = None
    origin: Literal["given", "table", "header"] | None = None
    remarks: tuple[str, ...] = ()

    def __repr__(self) -> str:
        """Without the age, which must reach no log."""
        return f"ScanAge(origin={self.origin!r})"

    def or_in_header(self, bundle: Bundle, content: bytes) -> "ScanAge":
        """Fall back on the header of the scan's first file, if the model has a use for an age."""
        if self.years is not None or not bundle.adjusts_for_age:
            return self
        if (years := peek(content).age) is None:
            return self
        return ScanAge(years, "header", (*self.remarks, *[_MAY_BE_OLDER] * (years == _CEILING)))

    def record_in(self, answer: Answer) -> Answer:
        """Say in an answer that was computed with this age where the age came from."""
        answer.age_from = self.origin
        return answer.noting(self.remarks)


def given_age(age: float | str | None) -> ScanAge:
    """Check an age that the user gave. None and empty text stand for an unknown age."""
    if age is None or not (text := str(age).strip()):
        return ScanAge()
    try:
        years = float(text.replace(",", ".") if len(text) <= MOST_AGE_CHARACTERS else "")
    except ValueError:
        raise UserError("The age must be a number of years, such as 72 or 72.5.") from None
    require_possible_age(years)
    return ScanAge(years, "given")


def joint_age(ages: Sequence[ScanAge]) -> ScanAge:
    """Return one age for the scans of one answer. The answer is their mean, so the age is too."""
    remarks = tuple(remark for one in ages for remark in one.remarks)
    known = [one for one in ages if one.origin]
    used = [one for one in known if one.origin != "header"] or known
    years = [one.years for one in used if one.years is not None]
    if len(set(years)) > 1:
        span = f"the scans' ages run from {min(years):g} to {max(years):g}, so their mean is used"
        return ScanAge(fmean(years), used[0].origin, (*remarks, span))
    return (used[0] if used else ScanAge())._replace(remarks=remarks)

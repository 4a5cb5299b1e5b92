"""The data model: subjects have visits, and a visit has a label, covariates and scans."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ad_ray.data.inventory import StoredScan
from ad_ray.data.layouts import VisitTime, date_in, session_in, visit_order, visit_time
from ad_ray.data.tables.labels import Entry


class Covariates(NamedTuple):
    """What is known of a subject at one visit, besides the label. Each is a column of images."""

    age: float | None = None  # In years.
    sex: str = ""
    site: str = ""
    scanner: str = ""


class Occasion(NamedTuple):
    """All that tells when a scan was taken. An earlier occasion compares as less."""

    day: int  # From the DICOM header, so never shown.
    in_path: VisitTime
    day_in_table: int
    in_table: VisitTime


UNDATED = Occasion(0, visit_time("", ""), 0, visit_time("", ""))


@dataclass(frozen=True, slots=True)
class Visit:
    """The scans of one subject from one occasion, which share a label and covariates."""

    name: str  # Unique within the subject. It is empty for an only visit that nothing names.
    occasion: Occasion
    label: str
    covariates: Covariates
    scans: tuple[StoredScan, ...]


@dataclass(frozen=True, slots=True)
class Subject:
    """One person, and their visits from the earliest to the latest.

    A scan that nothing assigns to anyone is a subject of its own, with an empty name. The audit
    later groups such scans by their pixels.
    """

    name: str
    visits: tuple[Visit, ...]

    @property
    def scans(self) -> list[StoredScan]:
        """The scans of all the visits, in the order of their paths."""
        scans = (scan for visit in self.visits for scan in visit.scans)
        return sorted(scans, key=lambda scan: min(scan.files))


@dataclass(slots=True)
class LabelledScan:
    """What is known so far of one scan, before the scans are grouped into subjects."""

    scan: StoredScan
    label: str = ""
    subject: str = ""
    covariates: Covariates = field(default_factory=Covariates)
    row: Entry | None = None


def group_into_subjects(scans: Iterable[LabelledScan]) -> tuple[Subject, ...]:
    """Group scans into visits, and visits into subjects, in the order of their first scans."""
    by_subject: dict[str | int, list[LabelledScan]] = defaultdict(list)
    for number, one in enumerate(scans):
        by_subject[one.subject or number].append(one)
    return tuple(Subject(own[0].subject, _visits(own)) for own in by_subject.values())


def _visits(scans: Iterable[LabelledScan]) -> tuple[Visit, ...]:
    by_visit = defaultdict(list)
    for one in scans:
        by_visit[_occasion(one), one.label, one.covariates].append(one)
    keys = sorted(by_visit, key=lambda key: (key[0], key[2].age or 0))
    firsts = [by_visit[key][0] for key in keys]
    names = _made_unique([visit_name(one.scan, one.row) for one in firsts])
    return tuple(
        Visit(name, *key, tuple(one.scan for one in by_visit[key]))
        for name, key in zip(names, keys, strict=True)
    )


def _occasion(one: LabelledScan) -> Occasion:
    day, name = (one.row.day or 0, one.row.visit) if one.row else (0, "")
    return Occasion(one.scan.day, visit_order(one.scan.files[0]), day, visit_time(name, ""))


def visit_name(scan: StoredScan, row: Entry | None) -> str:
    """Return what a scan's path or its row calls its visit, or else ""."""
    path = scan.files[0]
    return session_in(path) or (row.visit if row else "") or date_in(path)


def _made_unique(names: list[str]) -> list[str]:
    """Number the visits, unless each has a name of its own."""
    if len(names) == 1 or (all(names) and max(Counter(names).values()) == 1):
        return names
    return [f"{name} {number}".strip() for number, name in enumerate(names, 1)]

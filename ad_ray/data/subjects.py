"""The data model: subjects have visits, and a visit has a label, covariates and scans."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ad_ray.data.inventory import StoredScan
from ad_ray.data.layouts import VisitTime, visit_order


class Covariates(NamedTuple):
    """What is known of a subject at one visit, besides the label. Each is a column of images."""

    age: float | None = None  # In years.
    sex: str = ""
    site: str = ""


@dataclass(frozen=True, slots=True)
class Visit:
    """The scans of one subject that have the same time, label and covariates.

    The time comes from the scans' paths, and is the same for all paths that name no visit.
    """

    time: VisitTime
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


def group_into_subjects(scans: Iterable[LabelledScan]) -> tuple[Subject, ...]:
    """Group scans into visits, and visits into subjects, in the order of their first scans."""
    by_subject: dict[str | int, list[LabelledScan]] = defaultdict(list)
    for number, one in enumerate(scans):
        by_subject[one.subject or number].append(one)
    return tuple(Subject(own[0].subject, _visits(own)) for own in by_subject.values())


def _visits(scans: Iterable[LabelledScan]) -> tuple[Visit, ...]:
    by_visit = defaultdict(list)
    for one in scans:
        by_visit[visit_order(one.scan.files[0]), one.label, one.covariates].append(one.scan)
    visits = (Visit(*shared, tuple(own)) for shared, own in by_visit.items())
    return tuple(sorted(visits, key=lambda visit: visit.time))

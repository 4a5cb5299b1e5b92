"""Give the 16-bit slices of each scan one gain, so that their brightness stays comparable."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ad_ray.data.folders import without_splits
from ad_ray.data.formats.grey_levels import Exposure, shared_gain
from ad_ray.data.formats.picture import exposure
from ad_ray.data.limits import read_file
from ad_ray.data.subjects import Subject, Visit
from ad_ray.errors import BadImageError
from ad_ray.storage import Location, for_each


def gains_of(files: Sequence[Location]) -> list[float]:
    """Return the one gain for each of these files that is a deep picture, and 0 for the others."""
    exposures = for_each(files, _exposure)
    gain = shared_gain([one for one in exposures if one])
    return [gain if one else 0 for one in exposures]


def _exposure(file: Location) -> Exposure | None:
    with suppress(BadImageError):
        return exposure(read_file(file))
    return None


def with_gains(root: Location, subject: Subject) -> Subject:
    """Set the gain of a subject's deep pictures: one for each visit and folder."""
    if not subject.name:  # It is a single file, which sets its own.
        return subject
    return replace(subject, visits=tuple(_with_gains(root, visit) for visit in subject.visits))


def _with_gains(root: Location, visit: Visit) -> Visit:
    folders = defaultdict(list)
    for scan in visit.scans:
        if scan.is_deep:
            folders[tuple(without_splits(scan.path.split("/")[:-1]))].append(scan.path)
    gains: dict[str, float] = {}
    for paths in folders.values():
        gains.update(zip(paths, gains_of([root / path for path in paths]), strict=True))
    scans = (one._replace(gain=gains[one.path]) if one.is_deep else one for one in visit.scans)
    return replace(visit, scans=tuple(scans))

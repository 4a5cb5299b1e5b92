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
    """Return the gain of each of a subject's files that is a deep picture, and 0 for the others.

    Each folder has one, since another folder may hold another scan. train/ and test/ do not count.
    """
    exposures = for_each(files, _exposure)
    folders = [tuple(without_splits(str(file.parent).split("/"))) for file in files]
    members: dict[tuple[str, ...], list[Exposure]] = defaultdict(list)
    for folder, one in zip(folders, exposures, strict=True):
        members[folder] += [one] if one else []
    gains = {folder: shared_gain(own) for folder, own in members.items()}
    return [gains[folder] if one else 0 for folder, one in zip(folders, exposures, strict=True)]


def _exposure(file: Location) -> Exposure | None:
    with suppress(BadImageError):
        return exposure(read_file(file))
    return None


def with_gains(root: Location, subject: Subject) -> Subject:
    """Set the gain of a subject's deep pictures for each visit."""
    if not subject.name:  # It is a single file, which sets its own.
        return subject
    return replace(subject, visits=tuple(_with_gains(root, visit) for visit in subject.visits))


def _with_gains(root: Location, visit: Visit) -> Visit:
    paths = [scan.path for scan in visit.scans if scan.is_deep]
    gains = dict(zip(paths, gains_of([root / path for path in paths]), strict=True))
    scans = (one._replace(gain=gains[one.path]) if one.is_deep else one for one in visit.scans)
    return replace(visit, scans=tuple(scans))

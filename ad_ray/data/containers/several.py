"""Make one folder of several archives, and of any loose files that lie among them.

Each archive is unpacked by itself, and the folder holds only links. So a changed table, or one more
archive, does not unpack the others again.
"""

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import islice
from pathlib import Path

from ad_ray.data.classes import is_diagnosis
from ad_ray.data.containers.archives import ARCHIVE_SUFFIXES, first_volume
from ad_ray.data.containers.store import fingerprint, stored
from ad_ray.data.folders import MAX_FILES, may_be_scan, walk, without_splits
from ad_ray.data.layouts import is_study_id
from ad_ray.errors import UserError
from ad_ray.storage import Location

_SUFFIX = re.compile(f"({'|'.join(map(re.escape, ARCHIVE_SUFFIXES))})$", re.IGNORECASE)
_NOTICE = re.compile(r"(^|/)(readme|licen[cs]e|changes)$", re.IGNORECASE)
_NOT_RAW = re.compile(r"(^|/)(sourcedata|derivatives)/")  # As BIDS calls them.


def archives_among_scans(folder: Path) -> list[str]:
    """List the archives in a folder that hold volumes which are not also there unpacked.

    One with only pictures is passed over, since those are as likely to be a report's figures.
    """
    paths = list(islice(walk(folder), MAX_FILES))
    archives = [path for path in paths if _SUFFIX.search(path) and not _NOT_RAW.search(path)]
    by_size = defaultdict(list)
    for path in filter(may_be_scan, paths if archives else ()):
        if (file := folder / path).is_file():
            by_size[file.stat().st_size].append(file)
    digests = cache(lambda size: set(map(fingerprint, by_size[size])))

    def is_new(content: bytes | None) -> bool:
        return bool(content and hashlib.sha256(content).hexdigest() not in digests(len(content)))

    return sorted(path for path in archives if is_new(first_volume(folder / path)))


def combine(source: Location, unpacked: Mapping[str, Location], cache: Location) -> Location:
    """Return a folder like `source`, with each archive replaced by its files.

    Args:
        unpacked: By its path in `source`, the folder that each archive was unpacked into.
    """
    files = {path: source.absolute() / path for path in walk(source) if path not in unpacked}
    for archive, folder in unpacked.items():
        members = sorted(walk(folder))
        place = _place_of(archive, members)
        for member in members:
            path, file = posixpath.join(place, member), folder.absolute() / member
            first = files.setdefault(path, file)
            if first != file and may_be_scan(path) and fingerprint(first) != fingerprint(file):
                raise UserError(
                    f"{source / archive} holds {member}, and so does another archive or folder, "
                    "with other content. Keep one."
                )
        if len(files) > MAX_FILES:
            raise UserError(f"{source} holds more than {MAX_FILES:,} files, which is the limit.")
    identity = [[path, str(file), _version(file)] for path, file in sorted(files.items())]
    return stored(cache, identity, partial(_link_all, source, files))


def _place_of(archive: str, members: Sequence[str]) -> str:
    """An archive stands for a folder of its name, unless that would add nothing."""
    parent, name = posixpath.split(_SUFFIX.sub("", archive))
    scans = [path for path in members if may_be_scan(path) and not _NOTICE.search(path)]
    is_wrapped = all(path.startswith(f"{name}/") for path in scans)
    # ADNI cuts one tree into several archives, even in the middle of a series.
    is_part = all(map(is_study_id, scans)) and without_splits([name]) and not is_diagnosis(name)
    return parent if is_wrapped or is_part else posixpath.join(parent, name)


def _version(file: Location) -> object:
    if not isinstance(file, Path):
        return file.etag()
    return [(status := file.stat()).st_size, status.st_mtime_ns] if file.exists() else None


def _link_all(source: Location, files: Mapping[str, Location], scratch: Path) -> Path:
    folder = scratch / "links"
    for path, file in files.items():
        try:
            (link := folder / path).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(file, Path):
                link.symlink_to(file)
            else:
                file.download(link)
        except (FileExistsError, NotADirectoryError):
            raise UserError(
                f"Unpacking the archives in {source} gives a file and a folder one name, "
                f"in {path}. Rename one."
            ) from None
    return folder

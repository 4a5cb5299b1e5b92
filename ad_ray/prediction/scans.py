"""Find the scans among the files and folders that a user names."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ad_ray.data.folders import list_files, no_scans
from ad_ray.data.formats.grouping import PAIR_SUFFIX
from ad_ray.data.inventory import StoredScan, take_inventory
from ad_ray.data.layouts import select_scans
from ad_ray.data.limits import PICTURE_SUFFIXES, read_file
from ad_ray.storage import Location, for_each

OVERLAY_SUFFIX = ".grad-cam.png"  # Our own evidence maps, which are not taken for scans.


class ScanFiles(NamedTuple):
    """The files that hold one slice or one volume."""

    place: Location
    files: list[Location]
    note: str = ""

    def read(self) -> list[bytes]:
        """Return the content of each file."""
        return for_each(self.files, read_file)


def find_scans(paths: Sequence[Location]) -> list[ScanFiles]:
    """Return the scans in these files and folders, in the order given.

    The two files of an Analyze pair make one scan, as do the files of a DICOM series.
    """
    files: list[tuple[Location, bool]] = []
    for path in paths:
        if path.is_dir():
            # A layout may show only in the folder's own name, such as sub-01.
            own = f"{path.absolute().name}/"
            scans = select_scans([own + name for name in list_files(path)[0]])[0]
            names = [name.removeprefix(own) for name in scans]
            files += [(path / name, False) for name in names if not name.endswith(OVERLAY_SUFFIX)]
        else:
            files.append((path, True))
    scan_of = _group(
        [file for file, _ in files if not file.name.lower().endswith(PICTURE_SUFFIXES)]
    )
    found, seen = [], set()
    for file, was_named in files:
        if file not in scan_of:
            # In a folder, a file with no suffix that is not DICOM is no scan.
            if was_named or file.name.lower().endswith(PICTURE_SUFFIXES):
                found.append(ScanFiles(file, [file]))
        elif scan_of[file].place not in seen:
            seen.add(scan_of[file].place)
            found.append(scan_of[file])
    if not found:
        raise no_scans(", ".join(map(str, paths)))
    return found


def _group(files: Sequence[Location]) -> dict[Location, ScanFiles]:
    folders: dict[Location, set[str]] = {}
    for file in files:
        folders.setdefault(file.parent, set()).update([file.name, *_partner(file)])

    def as_scan(folder: Location, scan: StoredScan) -> ScanFiles:
        place = folder if scan.path == "." else folder / scan.path
        return ScanFiles(place, [folder / name for name in scan.files], scan.note)

    scans = [as_scan(f, scan) for f in folders for scan in take_inventory(f, sorted(folders[f]))]
    return {file: scan for scan in scans for file in scan.files}


def _partner(file: Location) -> list[str]:
    """The name of a pair's other file, if it is there: naming either is enough."""
    if not (match := PAIR_SUFFIX.search(file.name)):
        return []
    other = "img" if match[1].lower() == "hdr" else "hdr"
    other = other.upper() if match[1].isupper() else other
    names = (
        f"{file.name[: match.start()]}.{other}{packed}" for packed in (match[2] or "", "", ".gz")
    )
    return list(islice((name for name in names if (file.parent / name).is_file()), 1))

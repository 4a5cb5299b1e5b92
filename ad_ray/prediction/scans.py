"""Find the T1 scans among the files, folders and archives that a user names."""

import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from ad_ray.data.containers.unpack import packed_in, unpack
from ad_ray.data.folders import no_scans
from ad_ray.data.formats.gain import with_gain
from ad_ray.data.gains import gains_of
from ad_ray.data.inventory import StoredScan
from ad_ray.data.limits import PICTURE_SUFFIXES, read_file
from ad_ray.data.selection.choice import UNREAD, describe_left_out
from ad_ray.data.selection.stored import judge_files, list_scans
from ad_ray.errors import BadImageError, UserError
from ad_ray.inference.age_origin import ScanAge
from ad_ray.scratch import scratch_folder
from ad_ray.storage import Location, for_each

OVERLAY_SUFFIX = ".grad-cam.png"  # Our own evidence maps, which are not taken for scans.
_MAY_BE_DEEP = (".png", ".tif", ".tiff")


class _Scratch:
    """A folder to unpack into. It lasts as long as a scan refers to it, since answers are lazy."""

    def __init__(self) -> None:
        stack = ExitStack()
        self.folder = stack.enter_context(scratch_folder())
        weakref.finalize(self, stack.close)


class ScanFiles(NamedTuple):
    """The files that hold one slice or one volume."""

    place: Location  # What to call it. For a scan in an archive, it continues the archive's path.
    files: list[Location]
    note: str = ""
    refusal: str = ""  # Why it is not used, though the user named it.
    gain: float = 0  # Of a picture of more than 8 bits, its subject's.
    scratch: _Scratch | None = None
    patient: str = ""  # The PatientID, which is for matching only: never show or store it.
    age: ScanAge = ScanAge()
    subject: str = ""  # This and `visit` are as the user's table names them.
    visit: str = ""

    def read(self) -> list[bytes]:
        """Return the content of each file. Raises BadImageError."""
        if self.refusal:
            raise BadImageError(f"it is left out for {self.refusal}; give a T1 scan")
        contents = for_each(self.files, read_file)
        return [with_gain(one, self.gain) for one in contents] if self.gain else contents

    def noting(self, clause: str) -> "ScanFiles":
        """Add a clause to the note."""
        return self._replace(note="; ".join(filter(None, [self.note, clause])))


def find_scans(paths: Sequence[Location], one_subject: bool = False) -> list[ScanFiles]:
    """Return the scans in these files, folders and archives, in the order given.

    The two files of an Analyze pair make one scan, as do the files of a DICOM series. Each scan's
    note counts the other kinds of image that came with it.

    Args:
        one_subject: Whether all the scans will be given one answer.
    """
    packed = {path: packed_in(path) for path in paths}
    is_folder = {path: path.is_dir() for path in paths}
    named = _named_scans([p for p in paths if not (packed[p] or is_folder[p])], one_subject)
    found = []
    for path in paths:
        if container := packed[path]:
            found += _packed_scans(container)
        elif is_folder[path]:
            found += _scans_in(path, path)
        else:
            found += named[path]
    if not found:
        raise no_scans(", ".join(map(str, paths)))
    # A series is found once for each of its files that is named.
    return list(
        {n if is_picture(one.place) else one.place: one for n, one in enumerate(found)}.values()
    )


def is_picture(file: Location) -> bool:
    """Tell by its name whether a file is a JPEG, PNG or TIFF."""
    return file.name.lower().endswith(PICTURE_SUFFIXES)


def _as_files(root: Location, shown_as: Location, scan: StoredScan) -> ScanFiles:
    place = shown_as if scan.path == "." else shown_as / scan.path
    return ScanFiles(place, [root / name for name in scan.files], scan.note, patient=scan.patient)


def _scans_in(root: Location, shown_as: Location) -> Iterator[ScanFiles]:
    scans, left_out = list_scans(root, skims=True)
    reasons = [one.reason for one in left_out if not one.name.endswith(OVERLAY_SUFFIX)]
    note = describe_left_out([reason for reason in reasons if reason != UNREAD])
    for scan in scans:
        if not scan.path.endswith(OVERLAY_SUFFIX):
            yield _as_files(root, shown_as, scan).noting(note)


def _packed_scans(container: Location) -> list[ScanFiles]:
    scratch = _Scratch()
    root = unpack(container, scratch.folder, needs_labels=False).root
    try:
        return [scan._replace(scratch=scratch) for scan in _scans_in(root, container)]
    except UserError as error:
        raise UserError(str(error).replace(str(root), str(container))) from None


def _named_scans(files: Sequence[Location], one_subject: bool) -> dict[Location, list[ScanFiles]]:
    """By file. A scan that is not a T1 gets a refusal, unless it is one of an export's extras."""
    folders = defaultdict(list)
    for file in files:
        if not is_picture(file):
            folders[file.parent].append(file.name)
    judged = [
        (folder, scan, reason)
        for folder, names in folders.items()
        for scan, reason in zip(*judge_files(folder, names), strict=True)
    ]
    has_t1 = not all(reason for *_, reason in judged)
    found = {file: [ScanFiles(file, [file])] for file in files}
    extras = []
    for folder, scan, reason in judged:
        own = _as_files(folder, folder, scan)._replace(refusal=reason)
        is_extra = bool(reason) and has_t1 and (one_subject or scan.format == "dicom")
        found |= {file: [] if is_extra else [own] for file in own.files}
        extras += [reason] * is_extra
    note = describe_left_out(extras)
    return {file: [scan.noting(note) for scan in scans] for file, scans in found.items()}


def sharing_one_gain(scans: Sequence[ScanFiles]) -> list[ScanFiles]:
    """Scale one subject's pictures of more than 8 bits alike."""
    files = [scan.files[0] for scan in scans if scan.place.name.lower().endswith(_MAY_BE_DEEP)]
    gains = dict(zip(files, gains_of(files), strict=True))
    return [scan._replace(gain=gains.get(scan.files[0], 0)) for scan in scans]

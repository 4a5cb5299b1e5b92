"""Find the scans among stored files by their headers, and load one when it is needed."""

import hashlib
import posixpath
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from ad_ray.data.folders import may_be_dicom
from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.formats.grouping import group
from ad_ray.data.formats.reading import decode_scan, peek
from ad_ray.data.limits import PICTURE_SUFFIXES, read_file
from ad_ray.data.scans import Scan
from ad_ray.data.selection.kinds import Kind
from ad_ray.errors import BadImageError
from ad_ray.storage import Location, for_each


class StoredScan(NamedTuple):
    """A scan that is not yet decoded: its files, and what their headers say."""

    path: str  # Its first file or, for a DICOM series that has a folder to itself, that folder.
    files: tuple[str, ...]
    digest: str
    slices: int  # Its rows in the table of images.
    size: int  # In bytes.
    shape: tuple[int, ...]
    patient: str  # The PatientID, which is for matching only: never show or store it.
    note: str
    problem: str  # Why a file cannot be read; it matters only if the scan is used.
    format: str = ""  # This and the next six are as in FileInfo.
    is_deep: bool = False
    header: Kind = Kind.UNKNOWN
    person: str = ""
    age: float | None = None
    day: int = 0
    scanner: str = ""
    gain: float = 0  # Of a deep picture, its subject's.

    def __repr__(self) -> str:
        """Without the header's values, since Ray logs the arguments of a task that fails."""
        return f"StoredScan({self.path!r})"

    @property
    def slice_digests(self) -> list[str]:
        """An ID for each of its rows in the table of images, made from the files' content."""
        if self.slices == 1:
            # With another gain, or in an earlier release, the same file gives other pixels.
            return [f"{self.digest}-{self.gain:.6g}" if self.is_deep else self.digest]
        return [f"{self.digest}-{number:02d}" for number in range(self.slices)]


class _File(NamedTuple):
    info: FileInfo
    digest: str
    size: int
    problem: str


def _look_at(file: Location, skims: bool) -> _File:
    if skims and file.name.lower().endswith(PICTURE_SUFFIXES):
        return _File(FileInfo("picture"), "", 0, "")
    try:
        content, problem = read_file(file), ""
    except BadImageError as error:
        content, problem = b"", str(error)
    return _File(peek(content), hashlib.sha256(content).hexdigest(), len(content), problem)


def _joint_digest(digests: Iterable[str]) -> str:
    first, *others = sorted(digests)
    return hashlib.sha256("".join([first, *others]).encode()).hexdigest() if others else first


def take_inventory(root: Location, paths: Sequence[str], skims: bool = False) -> list[StoredScan]:
    """Read these files' headers, and group the files into scans. No pixel is decoded.

    A file with no known suffix counts only if it turns out to be DICOM. With `skims`, pictures
    are not read at all, and so cannot be given to `load_scan`.
    """
    seen = zip(
        paths,
        for_each([root / path for path in paths], partial(_look_at, skims=skims)),
        strict=True,
    )
    files = {
        path: file for path, file in seen if file.info.kind == "dicom" or not may_be_dicom(path)
    }
    names = list(files)
    scans = group([file.info for file in files.values()], names)
    in_folder = Counter(posixpath.dirname(names[scan.files[0]]) for scan in scans)
    stored = []
    for scan in scans:
        own = tuple(names[position] for position in scan.files)
        members, folder = [files[name] for name in own], posixpath.dirname(own[0])
        info = members[-1].info  # A pair's header comes last.
        is_series = len(own) > 1 and info.kind == "dicom"
        stored.append(
            StoredScan(
                (folder or ".") if is_series and in_folder[folder] == 1 else own[0],
                own,
                _joint_digest(member.digest for member in members),
                scan.slices,
                sum(member.size for member in members),
                max(member.info.shape for member in members),
                info.patient,
                scan.note,
                max(member.problem for member in members),
                *(info.kind, info.is_deep, info.header, info.person),
                *(info.age, info.day, info.scanner),
            )
        )
    return stored


def load_scan(root: Location, scan: StoredScan) -> Scan:
    """Read and decode a stored scan. Raises BadImageError, also if its files have changed."""
    contents = [read_file(root / file) for file in scan.files]
    if _joint_digest(hashlib.sha256(content).hexdigest() for content in contents) != scan.digest:
        raise BadImageError("the file changed while it was being read")
    return decode_scan(contents, scan.gain)

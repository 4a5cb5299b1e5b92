"""The T1 scans among files in memory, by the same rules as for a folder."""

from collections.abc import Sequence
from typing import NamedTuple

from ad_ray.data.folders import is_clutter, may_be_dicom, may_be_scan
from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.formats.grouping import FileGroup, group
from ad_ray.data.formats.reading import decode_scan
from ad_ray.data.layouts import select_scans
from ad_ray.data.limits import MAX_SIDECAR_BYTES
from ad_ray.data.scans import VolumeScan
from ad_ray.data.selection.choice import (
    UNREAD,
    Candidate,
    describe_left_out,
    reasons_against,
    sidecar_of,
)
from ad_ray.data.selection.headers import kind_in_sidecar
from ad_ray.data.selection.kinds import Kind
from ad_ray.data.selection.pixels import kind_in_voxels
from ad_ray.errors import BadImageError


class Selection(NamedTuple):
    """The scans to use, and the others with their reasons."""

    scans: list[FileGroup]
    left_out: list[tuple[FileGroup, str]]
    note: str  # A clause on what was left out, which names no file.


def select_uploads(
    contents: Sequence[bytes], infos: Sequence[FileInfo], names: Sequence[str] | None = None
) -> Selection:
    """Group files into scans, and choose among them. Raises BadImageError if none is a T1.

    Args:
        contents: Indexed only for sidecars, and for one undecided volume at a time.
        infos: What `peek` gave for each file.
        names: Their paths, if they come from an archive. Empty for a file with none.
    """
    paths = list(names or [""] * len(infos))
    place = {path: file for file, path in enumerate(paths) if path}
    scans = [
        one for one in group(infos, names) if _is_listed(paths[one.files[0]], infos[one.files[0]])
    ]
    skipped = dict(select_scans([paths[scan.files[0]] for scan in scans])[1])
    has_volume = any(scan.slices > 1 for scan in scans)

    def reason_to_skip(scan: FileGroup) -> str:
        """An export has documents beside its volumes. Elsewhere, decoding refuses such a file."""
        is_unread = (
            has_volume and not paths[scan.files[0]] and infos[scan.files[-1]].kind == "other"
        )
        return UNREAD if is_unread else skipped.get(paths[scan.files[0]], "")

    left_out = [(scan, why) for scan in scans if (why := reason_to_skip(scan))]
    scans = [scan for scan in scans if not reason_to_skip(scan)]

    def candidate(scan: FileGroup) -> Candidate:
        path, info = paths[scan.files[0]], infos[scan.files[-1]]  # A pair's header comes last.
        header = info.header
        if not header and scan.slices > 1 and (file := place.get(sidecar_of(path))) is not None:
            header = kind_in_sidecar(contents[file][:MAX_SIDECAR_BYTES])
        return Candidate(path, info.kind, info.shape, scan.slices > 1, info.patient, header)

    def kind(scan: FileGroup) -> Kind:
        try:
            volume = decode_scan([contents[file] for file in scan.files])
        except BadImageError:
            return Kind.UNKNOWN
        return kind_in_voxels(volume) if isinstance(volume, VolumeScan) else Kind.UNKNOWN

    reasons = reasons_against(
        list(map(candidate, scans)), lambda rows: [kind(scans[n]) for n in rows]
    )
    left_out += [(scan, why) for scan, why in zip(scans, reasons, strict=True) if why]
    used = [scan for scan, why in zip(scans, reasons, strict=True) if not why]
    note = describe_left_out([why for _, why in left_out])
    if not used:
        raise BadImageError(f"There is no T1 scan among the files{note and ': '}{note}.")
    return Selection(used, left_out, note)


def _is_listed(path: str, info: FileInfo) -> bool:
    """As a folder's listing would have it."""
    if not path:
        return True
    is_scan = info.kind == "dicom" if may_be_dicom(path) else may_be_scan(path)
    return is_scan and not any(map(is_clutter, path.split("/")))

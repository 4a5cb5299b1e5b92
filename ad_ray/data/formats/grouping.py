"""Work out from their headers which files make up each scan."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ad_ray.data.formats.file_info import FileInfo
from ad_ray.data.scans import MIN_PLANES, SLICES_A_VOLUME, is_volume

PAIR_SUFFIX = re.compile(r"\.(hdr|img)(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class FileGroup:
    """The files of one scan: a single file, a header and its .img, or a DICOM series."""

    files: tuple[int, ...]  # Positions among the files; a pair's .img comes first.
    slices: int  # Its rows in the table of images.
    note: str  # What had to be assumed, if anything.


def group(infos: Sequence[FileInfo], names: Sequence[str] | None = None) -> list[FileGroup]:
    """Put every file in one scan. A stray file is a scan of its own, which fails to decode.

    `names` are the files' paths. Uploads have none, and their pairs are matched by order.
    """
    scans = [*_pairs(infos, names), *_series(infos, names)]
    taken = {file for scan in scans for file in scan.files}
    scans += [_scan((file,), info) for file, info in enumerate(infos) if file not in taken]
    return sorted(scans, key=lambda scan: min(scan.files))


def _scan(files: tuple[int, ...], header: FileInfo) -> FileGroup:
    return FileGroup(files, SLICES_A_VOLUME if is_volume(header.shape) else 1, header.note)


def _pairs(infos: Sequence[FileInfo], names: Sequence[str] | None) -> list[FileGroup]:
    """By stem; without names, the first header goes with the first image, and so on."""
    headers: dict[str, list[int]] = defaultdict(list)
    images: dict[str, list[int]] = defaultdict(list)
    for file, info in enumerate(infos):
        if info.kind in ("header", "other"):
            stem = "" if names is None else PAIR_SUFFIX.sub(".", names[file])
            (headers if info.kind == "header" else images)[stem].append(file)
    return [
        _scan((image, header), infos[header])
        for stem in headers
        for header, image in zip(headers[stem], images[stem], strict=False)
    ]


def _series(infos: Sequence[FileInfo], names: Sequence[str] | None) -> list[FileGroup]:
    members: dict[Hashable, list[int]] = defaultdict(list)
    for file, info in enumerate(infos):
        if info.series:
            folder = "" if names is None else names[file].rpartition("/")[0]
            # A series may also hold its localizer, or a phase image of each slice.
            members[folder, info.patient, info.series, info.header].append(file)
    return [
        FileGroup(tuple(files), SLICES_A_VOLUME, "")
        for files in members.values()
        if len({infos[file].position for file in files}) >= MIN_PLANES
    ]

"""Files to scans, and scans to grey axial slices. Training and serving both call this.

Formats are told from their bytes, since uploads have no names to trust.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from ad_ray.data.decode import (
    PICTURE_SIGNATURES,
    decode,
    picture_shape,
    refusing_damage,
    tile_pixels,
)
from ad_ray.data.formats import nifti
from ad_ray.data.formats.part import MIN_PLANES, Part, is_volume
from ad_ray.data.formats.volume import SLICES_A_VOLUME, axial_slices
from ad_ray.errors import BadImageError, UnsupportedFormatError

__all__ = ["SLICES_A_VOLUME", "Part", "Scan", "decode_scan", "group", "peek"]

_PAIR_SUFFIX = re.compile(r"\.(hdr|img)(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Scan:
    files: tuple[int, ...]  # Positions among the parts; a pair's .img comes first.
    slices: int
    note: str  # What had to be assumed, if anything.


def peek(content: bytes) -> Part:
    """Never raises: decoding is what names a file's fault."""
    kind = "other"
    try:
        if (kind := _kind_of(content)) == "picture":
            return Part(kind, picture_shape(content), tile_pixels=tile_pixels(content))
        with refusing_damage():
            if kind == "dicom":
                from ad_ray.data.formats import dicom

                return dicom.peek(content)
            return Part(kind) if kind == "other" else nifti.peek(content)
    except Exception:
        return Part(kind)


def group(parts: Sequence[Part], names: Sequence[str] | None = None) -> list[Scan]:
    """Every file is in one scan. A stray file is a scan of its own, which fails to decode."""
    scans = [*_pairs(parts, names), *_series(parts, names)]
    taken = {file for scan in scans for file in scan.files}
    scans += [_scan((file,), part) for file, part in enumerate(parts) if file not in taken]
    return sorted(scans, key=lambda scan: min(scan.files))


@refusing_damage()
def decode_scan(contents: Sequence[bytes]) -> list[np.ndarray]:
    """One scan's files, in any order, to its slices from bottom to top."""
    if not all(contents):
        raise BadImageError("the file is empty")
    kinds = [_kind_of(content) for content in contents]
    match sorted(kinds):
        case ["picture"]:
            return [decode(contents[0])]
        case ["nifti"]:
            return axial_slices(nifti.read(contents[0]))
        case ["header", "other"]:
            header = kinds.index("header")
            return axial_slices(nifti.read(contents[header], contents[1 - header]))
        case ["dicom", *_, "dicom"] | ["dicom"]:
            from ad_ray.data.formats import dicom

            return axial_slices(dicom.read(contents))
        case ["header"]:
            raise BadImageError("the file is the header of a pair, and its .img is missing")
        case ["other"]:
            raise UnsupportedFormatError(
                "the file is not a readable JPEG, PNG, TIFF, NIfTI or DICOM file, "
                "nor an .img beside its .hdr"
            )
    raise BadImageError("the files are not one scan")


def _kind_of(content: bytes) -> str:
    if content[128:132] == b"DICM":  # First, since its preamble may be a TIFF's header.
        return "dicom"
    if content.startswith(PICTURE_SIGNATURES):
        return "picture"
    with refusing_damage():
        return nifti.kind_of(content)


def _scan(files: tuple[int, ...], header: Part) -> Scan:
    return Scan(files, SLICES_A_VOLUME if is_volume(header.shape) else 1, header.note)


def _pairs(parts: Sequence[Part], names: Sequence[str] | None) -> list[Scan]:
    """By stem; without names, the first header goes with the first image, and so on."""
    headers: dict[str, list[int]] = defaultdict(list)
    images: dict[str, list[int]] = defaultdict(list)
    for file, part in enumerate(parts):
        if part.kind in ("header", "other"):
            stem = "" if names is None else _PAIR_SUFFIX.sub(".", names[file])
            (headers if part.kind == "header" else images)[stem].append(file)
    return [
        _scan((image, header), parts[header])
        for stem in headers
        for header, image in zip(headers[stem], images[stem], strict=False)
    ]


def _series(parts: Sequence[Part], names: Sequence[str] | None) -> list[Scan]:
    members: dict[Hashable, list[int]] = defaultdict(list)
    for file, part in enumerate(parts):
        if part.series:
            folder = "" if names is None else names[file].rpartition("/")[0]
            members[folder, part.patient, part.series].append(file)
    return [
        Scan(tuple(files), SLICES_A_VOLUME, "")
        for files in members.values()
        if len({parts[file].position for file in files}) >= MIN_PLANES
    ]

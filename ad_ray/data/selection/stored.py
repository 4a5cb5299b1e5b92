"""The T1 scans in a folder, on a disk or on S3."""

import json
import os
import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

from ad_ray.data import folders
from ad_ray.data.containers.archives import ARCHIVE_SUFFIXES
from ad_ray.data.formats.grouping import PAIR_SUFFIX
from ad_ray.data.inventory import StoredScan, load_scan, take_inventory
from ad_ray.data.labelling import LeftOut
from ad_ray.data.layouts import select_scans
from ad_ray.data.limits import MAX_SIDECAR_BYTES
from ad_ray.data.scans import VolumeScan
from ad_ray.data.selection import pixels
from ad_ray.data.selection.choice import UNREAD, Candidate, none_is_t1, reasons_against, sidecar_of
from ad_ray.data.selection.headers import kind_in_sidecar
from ad_ray.data.selection.kinds import Kind
from ad_ray.errors import BadImageError, UserError
from ad_ray.storage import Location, for_each, read_within, write_json

_DOCUMENTS = re.compile(
    r"(\.([ct]sv|xlsx|txt|md|json|xml|lst)|_t4|(^|/)(readme|licen[cs]e|changes|dicomdir))$",
    re.IGNORECASE,
)
_ARCHIVE = "being an archive in which no new volume was found; to use it, unpack it"
_MOST_THREADS = 4  # Each holds a whole volume.
_VERDICTS = f"contrasts-{pixels.VERSION}.json"


class Listing(NamedTuple):
    """A folder's usable scans, and all else in it but documents."""

    scans: list[StoredScan]
    left_out: list[LeftOut]


def list_scans(root: Location, cache: Location | None = None, skims: bool = False) -> Listing:
    """Find the T1 scans in a folder or file, with any pictures and damaged files.

    Raises UserError if there is none.

    Args:
        root: If it is a file, the scan's paths are relative to that file's folder.
        cache: A folder in which to keep what the volumes' pixels showed.
        skims: Whether to leave pictures unread, and so without a digest.
    """
    if not root.is_dir() and root.is_file():
        scans, reasons = judge_files(root.parent, [root.name], cache)
        return split_by_reason(root, scans, reasons)
    paths, others = folders.list_files(root)
    # A layout may show only in the folder's own name, such as sub-01 or mri.
    own = f"{root.absolute().name}/"
    wanted, skipped = select_scans([own + path for path in paths])
    wanted = [path.removeprefix(own) for path in wanted]
    scans = take_inventory(root, wanted, skims)
    used, left_out = split_by_reason(
        root, scans, reasons_against_stored(root, scans, others, cache)
    )
    left_out += [LeftOut("file", path.removeprefix(own), why) for path, why in skipped]
    return Listing(used, left_out + unread_files([*wanted, *others], scans))


def judge_files(
    folder: Location, names: Sequence[str], cache: Location | None = None
) -> tuple[list[StoredScan], list[str]]:
    """Group the named files of one folder into scans, and give each one's reason or "".

    Naming either file of a pair is enough. No layout applies, since the user chose the files.
    """
    partners = [partner for name in names for partner in _partner(folder, name)]
    scans = take_inventory(folder, sorted({*names, *partners}))
    sidecars = {sidecar_of(scan.files[0]) for scan in scans if scan.slices > 1}
    present = [name for name in sidecars if (folder / name).is_file()]
    return scans, reasons_against_stored(folder, scans, present, cache)


def _partner(folder: Location, name: str) -> list[str]:
    """The name of a pair's other file, if it is there."""
    if not (match := PAIR_SUFFIX.search(name)):
        return []
    other = "img" if match[1].lower() == "hdr" else "hdr"
    other = other.upper() if match[1].isupper() else other
    names = (f"{name[: match.start()]}.{other}{packed}" for packed in (match[2] or "", "", ".gz"))
    return list(islice((name for name in names if (folder / name).is_file()), 1))


def split_by_reason(root: Location, scans: Sequence[StoredScan], reasons: Sequence[str]) -> Listing:
    """Keep the scans that have no reason against them. Raises UserError if there are none."""
    judged = list(zip(scans, reasons, strict=True))
    left_out = [(scan.path, reason) for scan, reason in judged if reason]
    if not scans:
        raise folders.no_scans(root)
    if len(left_out) == len(scans):
        raise UserError(
            f"{root} holds {none_is_t1(left_out)}. If a volume is a T1 scan all the same, "
            "save it as NIfTI with a name that ends in _T1w."
        )
    used = [scan for scan, reason in judged if not reason]
    return Listing(used, [LeftOut("file", *one) for one in left_out])


def unread_files(paths: Sequence[str], scans: Sequence[StoredScan]) -> list[LeftOut]:
    """Name those of `paths` that are in no scan, and are not documents."""
    unread = sorted(set(paths) - {file for scan in scans for file in scan.files})
    return [
        LeftOut("file", path, _ARCHIVE if path.lower().endswith(ARCHIVE_SUFFIXES) else UNREAD)
        for path in unread
        if not _DOCUMENTS.search(path)
    ]


def reasons_against_stored(
    root: Location, scans: Sequence[StoredScan], others: Collection[str], cache: Location | None
) -> list[str]:
    """Return for each scan why it is left out, or else "". `others` may include sidecars."""
    others = set(others)
    sidecars = {
        scan.path: root / sidecar
        for scan in scans
        if scan.slices > 1 and (sidecar := sidecar_of(scan.files[0])) in others
    }
    stated = dict(zip(sidecars, for_each(list(sidecars.values()), _read_sidecar), strict=True))
    candidates = [
        Candidate(
            *(scan.files[0], scan.format, scan.shape, scan.slices > 1, scan.patient),
            scan.header or stated.get(scan.path, Kind.UNKNOWN),
        )
        for scan in scans
    ]
    return reasons_against(candidates, lambda rows: _kinds(root, [scans[n] for n in rows], cache))


def _read_sidecar(file: Location) -> Kind:
    with suppress(OSError):
        return kind_in_sidecar(read_within(file, MAX_SIDECAR_BYTES) or b"")
    return Kind.UNKNOWN


def _kinds(root: Location, scans: Sequence[StoredScan], cache: Location | None) -> list[Kind]:
    known: dict[str, Kind] = {}
    if scans and cache and (cache / _VERDICTS).is_file():
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # Damaged, so made again.
            stored = json.loads((cache / _VERDICTS).read_bytes())
            known = {digest: Kind[name] for digest, name in stored.items()}
    if missing := [scan for scan in scans if scan.digest not in known]:
        with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
            kinds = zip(missing, pool.map(partial(_kind, root), missing), strict=True)
            known |= {scan.digest: kind for scan, kind in kinds if kind is not None}
        if cache:
            write_json(cache / _VERDICTS, {digest: kind.name for digest, kind in known.items()})
    return [known.get(scan.digest, Kind.UNKNOWN) for scan in scans]


def _kind(root: Location, scan: StoredScan) -> Kind | None:
    """None if it cannot be decoded. Whatever then uses the scan names the fault."""
    try:
        volume = load_scan(root, scan)
    except BadImageError:
        return None
    return pixels.kind_in_voxels(volume) if isinstance(volume, VolumeScan) else None

"""Weigh headers, names and pixels, and give the reason for each scan that is not a T1."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ad_ray.data.layouts import adni_description, subject_in
from ad_ray.data.selection.kinds import Kind
from ad_ray.data.selection.names import Clue, clue_in, stem_of
from ad_ray.errors import name_some

# The names that a layout gives only to T1 scans, so that their pixels need no look.
_SURELY_T1 = re.compile(r"(_T1w|_t88(_masked)?_gfc|(^|/)mpr-\d)$")
UNREAD = "being in no format that is read"
_SEVERAL_VOLUMES = "being a series of volumes (4D), as diffusion and functional scans are"
_BESIDE_A_VOLUME = "being a single image beside a whole T1 scan"


class Candidate(NamedTuple):
    """What is known of a scan before it is decoded."""

    name: str  # The path of its first file. An upload may have none.
    format: str  # As in FileInfo.kind.
    shape: tuple[int, ...]
    is_volume: bool
    patient: str
    header: Kind  # What its header or sidecar says.


def reasons_against(
    scans: Sequence[Candidate], kinds_in_voxels: Callable[[list[int]], Sequence[Kind]]
) -> list[str]:
    """Return for each scan why it is left out, or else "". Without evidence, a scan is used.

    Args:
        kinds_in_voxels: Decodes the scans at these positions. It is asked only about volumes
            that no header or name settles.
    """
    clues = list(map(_clue, scans))
    reasons = list(map(_reason_before_decoding, scans, clues))
    unsettled = [n for n, reason in enumerate(reasons) if reason is None]
    for number, kind in zip(unsettled, kinds_in_voxels(unsettled), strict=True):
        if kind not in (Kind.T1, Kind.UNKNOWN):
            reasons[number] = f"being {kind}, by its pixels"
        elif not kind and clues[number].kind not in (Kind.T1, Kind.UNKNOWN):
            reasons[number] = f"being {clues[number].kind}, by its name"
    volumes = [scan for scan, why in zip(scans, reasons, strict=True) if scan.is_volume and not why]
    is_extra = _extras_of(volumes)
    return [
        reason or _BESIDE_A_VOLUME * (not scan.is_volume and is_extra(scan))
        for scan, reason in zip(scans, reasons, strict=True)
    ]


def _clue(scan: Candidate) -> Clue:
    *folders, name = scan.name.split("/")
    own = clue_in(name)
    if own.is_sure:
        return own
    if (described := clue_in(adni_description(scan.name))).is_sure:
        return described
    if own.kind or not folders:
        return own
    # A folder may be named after a whole study or a class, so a volume's pixels can overrule it.
    above = clue_in(folders[-1])
    if scan.is_volume:
        return Clue(above.kind) if above.is_sure or above.kind == Kind.T2 else own
    return above if above.is_sure and folders[-1].isalpha() else own


def _reason_before_decoding(scan: Candidate, clue: Clue) -> str | None:
    """None if the pixels must decide."""
    if scan.header not in (Kind.T1, Kind.UNKNOWN):
        return f"being {scan.header}, by its {'header' if scan.format == 'dicom' else 'sidecar'}"
    if scan.header and scan.format == "dicom":
        return ""
    if clue.kind == Kind.SCREENSHOT:  # With no volume beside them, previews are the data.
        return None if scan.is_volume else ""
    if clue.is_sure or (clue.kind == Kind.T2 and not scan.is_volume):
        return f"being {clue.kind}, by its name"
    if not scan.is_volume or scan.header or _SURELY_T1.search(stem_of(scan.name)):
        return ""
    return _SEVERAL_VOLUMES if len(scan.shape) > 3 else None


def _folders_above(name: str) -> Iterator[str]:
    """The nearest first."""
    folders = name.split("/")[:-1]
    return ("/".join(folders[:depth]) for depth in range(len(folders), -1, -1))


def _extras_of(volumes: Sequence[Candidate]) -> Callable[[Candidate], bool]:
    """A test for the single images that come with these volumes, such as a viewer's copies."""
    if not volumes:
        return lambda _: False
    owners = {subject_in(volume.name) for volume in volumes} - {""}
    stems = {stem_of(volume.name) for volume in volumes if volume.name}
    patients: dict[str, set[str | None]] = defaultdict(set)
    for volume in volumes:
        for folder in _folders_above(volume.name):
            patients[folder].add(volume.patient if volume.format == "dicom" else None)

    def is_extra(image: Candidate) -> bool:
        if not image.shape and image.format != "picture":  # Damaged, which decoding will say.
            return False
        if subject_in(image.name) in owners or stem_of(image.name) in stems:
            return True
        if _clue(image).kind == Kind.SCREENSHOT:
            return True
        nearby = next(patients[one] for one in _folders_above(image.name) if one in patients)
        if image.format == "dicom":
            return image.patient in nearby
        return image.format == "picture" and len(nearby) == 1 and None not in nearby

    return is_extra


def sidecar_of(name: str) -> str:
    """Return the name that a volume's JSON sidecar would have."""
    return f"{stem_of(name)}.json"


def none_is_t1(left_out: Sequence[tuple[str, str]]) -> str:
    """Say that nothing can be used, from the names and reasons of all that was left out."""
    first = {reason: "its series" if name == "." else name for name, reason in reversed(left_out)}
    listing = name_some((f"{first[why]}, {why}" for why in reversed(first)), 5, "; ")
    return f"no T1 scan. Left out: {listing}"


def describe_left_out(reasons: Sequence[str]) -> str:
    """Count the reasons in a clause for an answer's notes, or return "" if there are none."""
    counts = (f"{count:,} for {reason}" for reason, count in Counter(reasons).items())
    return f"some images were left out ({name_some(counts, 10, '; ')})" if reasons else ""

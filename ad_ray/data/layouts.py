"""What the field's layouts say in their names: OASIS, ADNI and BIDS."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ad_ray.data.selection.kinds import Kind
from ad_ray.data.selection.names import clue_in

_STUDY_ID = re.compile(
    r"(?:OAS\d_?\d{4}|(?<!\d)\d{3}_S_\d{4,5}|(?<=ADNI)\d{3}S\d{4,5})(?!\d)", re.IGNORECASE
)
# A folder such as sub-sample/ is nobody.
_BIDS_ID = re.compile(
    r"(?<![^/_])sub-(?:[a-z]*\d[a-z\d]*|[a-z]+(?=_(?:[^/]*_)?T1w\.))", re.IGNORECASE
)
_PLANE = re.compile(
    r"(?<![a-z])(?:(?P<axial>axial|axl?|tra|transvers(?:e|al))|(?P<coronal>cor(?:onal)?)"
    r"|(?P<sagittal>sag|sar?gg?itt?al))(?![a-z])",
    re.IGNORECASE,
)
_SESSION = re.compile(r"(?<=.)[_/]ses-.*", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"^0*([1-9]\d*|0)(\.0+)?$")
# ID/description/date/image, of which the last two may have been dropped.
_ADNI_SERIES = re.compile(
    r"\d{3}_S_\d{4,5}/([^/]+)/(\d{4}-\d\d-\d\d[^/]*/[IS]\d+/)?", re.IGNORECASE
)
_FREESURFER = re.compile(r"(.*/|)(mri|surf|label)/", re.IGNORECASE)
# The head as it was scanned comes first, so that it is prepared as every other scan is.
_FREESURFER_T1 = [
    f"mri/{stage}"
    for stage in ("orig", "rawavg", "orig/001", "nu", "t1", "brainmask", "norm", "brain")
]
_IMAGE = re.compile(r"(?<![^/_])(I\d+)(?![^/_.])")
_VISIT_WORD = re.compile(r"^(session|ses|visit|tp|mr|v)[_\- ]?(?=\d+$)")
BASELINE = "m0"
_NAMED_SESSION = re.compile(
    r"(?<![^/_])(ses-[a-z\d]+)(?![^/_.])|OAS\d_?\d{4}_(?:[a-z\d]+_)?(MR\d+|d-?\d+)(?![^/_.])",
    re.IGNORECASE,
)
# A visit is marked anywhere in a path. Words such as scan1 may number subjects, and are no mark.
VISIT_MARK = re.compile(
    r"(?:^|[/_\- ])((?:ses|session|visit|tp)[_\- ]?\d+|baseline|follow[_\- ]?up\d*|\d{4}-\d\d-\d\d)"
    r"(?![^/_\-. ])",
    re.IGNORECASE,
)
_FIRST_VISITS = (BASELINE, "pre", "sc", "screening")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class VisitTime(NamedTuple):
    """What a path says of when a scan was taken. An earlier visit compares as less."""

    date: str  # As YYYY-MM-DD, or else empty.
    is_later: bool  # False for a visit with a name such as "baseline".
    name: tuple[tuple[int, str], ...]  # The visit's name, as `natural_order` splits it.


def subject_in(name: str) -> str:
    """Return the last subject ID in a path or a table's cell, or else ""."""
    found = [*_BIDS_ID.findall(name), *map(str.upper, _STUDY_ID.findall(name))]
    return found[-1] if found else ""


def plane_in(name: str) -> str:
    """Return the last plane that a path names, in any of its usual spellings, or else ""."""
    return ["", *(str(found.lastgroup) for found in _PLANE.finditer(name))][-1]


def study_of(name: str) -> str:
    """Return the public study that gave this ID, such as OASIS-2, or else ""."""
    if not (found := _STUDY_ID.search(name)):
        return ""
    return f"OASIS-{found[0][3]}" if found[0][:3].upper() == "OAS" else "ADNI"


def is_study_id(name: str) -> bool:
    """Tell whether this is an OASIS or ADNI ID. Unlike sub-01, those hold across cohorts."""
    return bool(_STUDY_ID.search(name))


def subject_name(cell: str) -> str:
    """Strip OASIS's or BIDS's session from a subject's name."""
    return subject_in(cell) if is_study_id(cell) else _SESSION.sub("", cell)


def subject_key(name: str) -> str:
    """Normalise a subject's name for matching: no case, BIDS prefix or leading zeros."""
    plain = " ".join(unicodedata.normalize("NFKC", subject_name(name)).casefold().split())
    if is_study_id(name):  # BIDS allows no underscore in an ID.
        return plain.replace("_", "")
    return without_padding(plain.removeprefix("sub-"))


def without_padding(cell: str) -> str:
    """Normalise a whole number, since spreadsheets save 007 as 7 and pandas saves 7 as 7.0."""
    return _WHOLE_NUMBER.sub(r"\1", cell)


def image_in(path: str) -> str:
    """Return the `image_key` of the ADNI image ID in a path, or else ""."""
    # ADNI's DICOM files are also called I1, I2 …, so the first is the scan's.
    return image_key(found[1]) if (found := _IMAGE.search(path)) else ""


def image_key(cell: str) -> str:
    """Normalise an ADNI image ID, which tables give with or without its I."""
    return without_padding(re.sub(r"^[id](?=\d+$)", "", cell.casefold()))


def visit_key(name: str) -> str:
    """Normalise a visit's name for matching: ses-02 is MR2 and 2, and ses-M000 is bl."""
    key = _VISIT_WORD.sub("", without_padding(name.casefold().removeprefix("ses-")))
    key = re.sub(r"(?<!\d)0+(?=\d)", "", key)
    return BASELINE if key in ("bl", "baseline") else key


def days_from_entry(session: str) -> int | None:
    """Read the day that names one of OASIS-3's sessions, such as d0129, or else return None."""
    found = re.fullmatch(r"(?:ses-)?d(-\d{3,5}|\d{4,5})", session, re.IGNORECASE)
    return int(found[1]) if found else None


def natural_order(text: str) -> list[tuple[int, str]]:
    """Make a sort key that puts "visit2" before "visit10"."""
    return [(len(part) * part.isdigit(), part) for part in re.split(r"(\d+)", text.casefold())]


def visit_order(path: str) -> VisitTime:
    """Read from a path the time of its visit, as far as is needed to sort visits."""
    return visit_time(session_in(path), date_in(path))


def visit_time(name: str, date: str) -> VisitTime:
    """Make the key that sorts a subject's visits."""
    key = visit_key(name)
    return VisitTime(date, key not in _FIRST_VISITS, tuple(natural_order(key)))


def date_in(path: str) -> str:
    """Return the last date in a path, as YYYY-MM-DD, or else ""."""
    return "".join(_DATE.findall(path)[-1:])


def session_in(path: str) -> str:
    """Return the name of the visit in a path or an ID, such as ses-M12, MR2 or visit3, or ""."""
    if found := _NAMED_SESSION.search(path):
        return found[1] or found[2]
    return " ".join(dict.fromkeys(m for m in VISIT_MARK.findall(path) if not date_in(m)))


def adni_description(path: str) -> str:
    """Return the folder that describes the series, if the path is in ADNI's layout, or else ""."""
    return found[1] if (found := _ADNI_SERIES.search(path)) else ""


def select_scans(paths: Sequence[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """Split paths into those to read, and those that a layout skips, each with its reason.

    A layout's rules apply only if at least one of the paths is a scan in that layout.
    """
    kept, skipped = list(paths), []
    for scans_among, others in _LAYOUTS:
        is_scan = scans_among(kept)
        if any(is_scan.values()):
            skipped += [(path, f"being {others}") for path, scan in is_scan.items() if not scan]
            kept = [path for path in kept if is_scan.get(path, True)]
    return kept, skipped


def _matching(own: str, wanted: str) -> Callable[[Sequence[str]], dict[str, bool]]:
    is_own, is_wanted = (re.compile(one, re.IGNORECASE).search for one in (own, wanted))
    return lambda paths: {path: bool(is_wanted(path)) for path in paths if is_own(path)}


def _adni_scans(paths: Sequence[str]) -> dict[str, bool]:
    """ADNI has hundreds of descriptions, and those of T1 scans all say so."""
    series = ((path, _ADNI_SERIES.search(path)) for path in paths)
    return {path: clue_in(one[1]).kind == Kind.T1 for path, one in series if one and one[2]}


def _freesurfer_scans(paths: Sequence[str]) -> dict[str, bool]:
    """A subject's folder holds one scan at many stages, of which one is enough."""
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        if path.lower().endswith((".mgz", ".mgh")) and (found := _FREESURFER.match(path)):
            folders[found[1]][path] = path[found.end(1) : -len(".mgz")].lower()
    is_scan: dict[str, bool] = {}
    for subject, stages in folders.items():
        if best := next((stage for stage in _FREESURFER_T1 if stage in stages.values()), ""):
            is_template = "/fsaverage" in f"/{subject}"
            is_scan |= {path: stage == best and not is_template for path, stage in stages.items()}
    return is_scan


# For each layout: which of its own files are scans to learn from, and what the others are.
_LAYOUTS = [
    (
        _matching(r"OAS1_\d{4}.*\.(hdr|img|nii)(\.gz)?$", r"_t88_masked_gfc\.[^/]*$"),
        "OASIS-1 volumes other than *_t88_masked_gfc",
    ),
    (
        _matching(
            r"(^|/)(sub-[^/]+|derivatives|sourcedata)/",
            r"^(?!(.*/)?(derivatives|sourcedata)/).*/anat/[^/]*_T1w\.nii(\.gz)?$",
        ),
        "BIDS files other than sub-*/anat/*_T1w",
    ),
    (_adni_scans, "ADNI localizers, calibrations, masks and series other than T1"),
    (_freesurfer_scans, "FreeSurfer files other than one T1 volume of each subject"),
]

"""Name each scan's subject from its path or its DICOM header, where no table does."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ad_ray.data.classes import is_further_control, standard_names
from ad_ray.data.folders import without_splits
from ad_ray.data.layouts import VISIT_MARK, subject_in, subject_key, subject_name
from ad_ray.data.subjects import LabelledScan
from ad_ray.errors import UserError, name_some

_RESCAN = re.compile(r"([_\- ](rescan|(run|scan|mr|v)[_\- ]?\d+))*(\.[a-z]+)*$", re.IGNORECASE)


class SubjectNames(NamedTuple):
    """Each scan's subject, and where those names were found."""

    names: list[str]  # Empty where only the pixels can tell.
    origin: str  # "names" (of files or folders), "headers" or "pixels".
    notes: list[str]


def name_subjects(scans: Sequence[LabelledScan], known_names: Collection[str] = ()) -> SubjectNames:
    """Name the subjects by an ID in each path, else by PatientID, else by each volume's path.

    Either all of `scans` have an ID in their path, or none has. A PatientID is replaced by a
    pseudonym, unless it is among `known_names`, which the user's own files already hold.
    """
    names, origin, notes = [subject_in(one.scan.files[0]) for one in scans], "names", []
    if not any(names):
        if _patient_ids_tell_subjects_apart(scans):
            names, origin = _pseudonyms(scans, known_names), "headers"
        elif all(one.scan.slices > 1 for one in scans):
            names = list(map(_owner_of_volume, scans))
            _require_no_converters(scans, names)
            notes.append(
                "No person's ID was found, so each volume or its folder counts as one person. "
                "If anyone was scanned under two names, give --labels with a subject column."
            )
        else:
            origin = "pixels"
    spellings: dict[str, str] = {}
    return SubjectNames([spellings.setdefault(subject_key(n), n) for n in names], origin, notes)


def _pseudonyms(scans: Sequence[LabelledScan], known_names: Collection[str]) -> list[str]:
    """The same in every cohort, so that `evaluate` knows a training subject's other scans."""
    people = defaultdict(set)
    for one in scans:
        people[subject_key(one.scan.patient)].add(one.scan.person)
    # The name and birth date, and a slow hash, keep anyone from trying every ID in turn.
    hashes = {
        key: hashlib.scrypt(key.encode(), salt=min(own).encode(), n=2**11, r=8, p=1, dklen=6).hex()
        for key, own in people.items()
    }
    ids = [subject_name(one.scan.patient) for one in scans]
    return [
        name if subject_key(name) in known_names else f"patient-{hashes[subject_key(name)]}"
        for name in ids
    ]


def _patient_ids_tell_subjects_apart(scans: Sequence[LabelledScan]) -> bool:
    """Anonymising often gives everyone the same one."""
    subjects = {one.scan.patient for one in scans}
    in_one_class = len({(one.scan.patient, one.label) for one in scans}) == len(subjects)
    labels = {one.label for one in scans}
    return (
        "" not in subjects
        and len(subjects) > 1
        and (in_one_class or len(subjects) > 2 * len(labels))
    )


def _owner_of_volume(one: LabelledScan) -> str:
    """Its path, down to the folder or file below its class's folder, less splits and visits."""
    if one.subject:  # From a column called ID.
        return one.subject
    names = without_splits(VISIT_MARK.sub("", one.scan.path).removeprefix("/").split("/"))
    classes = standard_names([one.label, *names[:-1]])[1:]
    # In NL/CN/, where both mean controls, NL is a country.
    own = sorted((is_further_control(names[n]), n) for n, c in enumerate(classes) if c == one.label)
    depth = own[0][1] + 2 if own else len(names)
    return _RESCAN.sub("", "/".join(names[:depth]), count=1) or one.scan.path


def _require_no_converters(scans: Sequence[LabelledScan], owners: Sequence[str]) -> None:
    """CN/p1_visit1 and AD/p1_visit2 may be one subject. With a visit in common they are two."""
    visits: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for one, owner in zip(scans, owners, strict=True):
        for mark in VISIT_MARK.findall(one.scan.path):
            visits[owner.rpartition("/")[2].casefold()][owner].add(mark.casefold())
    for namesakes in visits.values():
        if len(namesakes) > 1 and not set.intersection(*namesakes.values()):
            raise UserError(
                f"{name_some(namesakes, separator=' and ')} may be one person at different visits. "
                "Give --labels with a subject column."
            )

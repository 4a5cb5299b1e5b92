"""Give each scan its label and its subject, or the reason why it is left out."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ad_ray.data.classes import standard_names
from ad_ray.data.folders import NoLabelsError, folder_labels, without_splits
from ad_ray.data.inventory import StoredScan
from ad_ray.data.layouts import (
    VISIT_MARK,
    is_study_id,
    plane_in,
    subject_in,
    subject_key,
    subject_name,
    visit_order,
)
from ad_ray.data.matching import match_rows
from ad_ray.data.tables.labels import Entry, LabelTable
from ad_ray.errors import MixedPlanesError, UserError, name_some
from ad_ray.storage import Location

UNLABELLED = "unlabelled"
_RESCAN = re.compile(r"([_\- ](rescan|(run|scan|mr|v)[_\- ]?\d+))*(\.[a-z]+)*$", re.IGNORECASE)


class LeftOut(NamedTuple):
    kind: str  # "file", "row" or "subject".
    name: str
    reason: str  # It follows "Left out,".


@dataclass
class Labelled:
    scan: StoredScan
    label: str = ""
    subject: str = ""
    age: float = math.nan
    sex: str = ""
    site: str = ""


@dataclass
class Labelling:
    scans: list[Labelled]
    subjects_from: str = "pixels"  # Until something names them.
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    copies: dict[str, str] = field(default_factory=dict)  # The subjects that the table gives.


def label_scans(
    root: Location,
    scans: Sequence[StoredScan],
    copies: Sequence[StoredScan],
    table: LabelTable | None,
    needs_labels: bool,
) -> Labelling:
    """Subjects come from the table, else from the files' names or headers, else not yet."""
    result = Labelling([Labelled(scan) for scan in scans])
    if table:
        _apply_table(root, table, copies, result)
    if not (table and table.has_labels):
        _label_by_folder(result, needs_labels)
        folders = sorted({one.label for one in result.scans})
        if "" not in (planes := set(map(plane_in, folders))) and len(planes) > 1:
            raise MixedPlanesError(f"the folders are {name_some(folders)}")
    if not (table and table.has_subjects):
        _name_subjects(result)
    else:
        _require_one_subject_an_id(result.scans, table)
    if result.subjects_from != "pixels":
        _keep_one_label_a_subject(result)
    if not result.scans:
        reasons = dict.fromkeys(f"{one.name}, {one.reason}" for one in result.left_out)
        raise UserError(f"Every scan is left out: {name_some(reasons, 3, '; ')}.")
    return result


def _apply_table(
    root: Location, table: LabelTable, copies: Sequence[StoredScan], result: Labelling
) -> None:
    name, scans = table.file.name, [one.scan for one in result.scans]
    matches = match_rows(root, [*scans, *copies], table)
    if not any(matches[: len(scans)]):
        raise UserError(
            f"No path in {table.file} names an image in {root}. "
            f"Paths are relative to that folder, like {scans[0].path}."
            if table.has_paths
            else f"No subject in {table.file} is named by a file or folder in {root}, such as "
            f"{scans[0].path}. Give the table a path column."
        )
    result.scans, result.notes = [], list(table.notes)
    unused = []
    for scan, rows in zip(scans, matches, strict=False):
        subject = _subject_of(scan, rows, table)
        rated = [row for row in rows if row.label or not table.has_labels]
        labels = sorted({row.label for row in rated})
        if len(labels) == 1:
            row = rated[0]
            result.scans.append(Labelled(scan, row.label, subject, row.age, row.sex, row.site))
            continue
        reason = "conflicting labels" if labels else "no rating" if rows else "no row"
        unused.append((scan, subject, f"having {reason} in {name}"))
    kept = {"", *(one.subject for one in result.scans)}
    for scan, subject, reason in unused:
        who = ("file", scan.path) if table.has_paths or subject in kept else ("person", subject)
        result.left_out.append(LeftOut(*who, reason))
    if table.has_subjects:
        result.subjects_from = "table"
        for copy, rows in zip(copies, matches[len(scans) :], strict=True):
            result.copies[copy.path] = _subject_of(copy, rows, table)
    used = {row.line for rows in matches for row in rows}
    result.left_out += [
        LeftOut("row", f"{_describe(row)} (line {row.line})", f"having no scan, though in {name}")
        for row in table.entries
        if row.line not in used
    ]


def _describe(row: Entry) -> str:
    return row.path or f"{row.subject} {row.visit}".strip() or "no name"


def _subject_of(scan: StoredScan, rows: list[Entry], table: LabelTable) -> str:
    names = {row.subject: row for row in rows}
    if table.has_subjects and "" in names:
        where = f"{table.file}, line {names[''].line}"
        raise UserError(f"{where}: the subject is missing. Fill it in or drop the row.")
    if len(names) > 1:
        where = f"{table.file}, line {rows[-1].line}"
        raise UserError(f"{where}: {scan.path} is listed again with another subject.")
    return rows[0].subject if rows else ""


def _require_one_subject_an_id(scans: Sequence[Labelled], table: LabelTable) -> None:
    """A subject column that numbers scans would put one subject in two folds."""
    subjects: dict[str, str] = {}
    for one in scans:
        known = subject_in(one.scan.files[0])
        if is_study_id(known) and subjects.setdefault(known, one.subject) != one.subject:
            raise UserError(
                f"{table.file} gives the files of {known} to both {subjects[known]} and "
                f"{one.subject}. Give each person one subject, or remove that column."
            )


def _label_by_folder(result: Labelling, needs_labels: bool) -> None:
    paths = [one.scan.files[0] for one in result.scans]
    nested = all(one.scan.slices > 1 or one.scan.patient for one in result.scans)
    try:
        labels = standard_names(folder_labels(paths, nested))
    except NoLabelsError as error:
        if needs_labels:
            raise
        labels = [UNLABELLED] * len(paths)
        result.notes.append(f"The classes are unknown. {error}")
    for one, label in zip(result.scans, labels, strict=True):
        one.label = label


def _name_subjects(result: Labelling) -> None:
    # Those with an ID and those without may be the same subjects, so only the larger part is used.
    named = [one for one in result.scans if subject_in(one.scan.files[0])]
    unnamed = [one for one in result.scans if not subject_in(one.scan.files[0])]
    if by_name := len(named) > len(unnamed):
        scans, others, reason = named, unnamed, "having no person's ID in its name, unlike most"
    else:
        scans, others, reason = unnamed, named, "having a person's ID in its name, unlike most"
    result.scans = scans
    result.left_out += [LeftOut("file", one.scan.path, reason) for one in others]

    if by_name:
        names, result.subjects_from = [subject_in(one.scan.files[0]) for one in scans], "names"
    elif _patient_ids_tell_subjects_apart(scans):
        names, result.subjects_from = [subject_name(one.scan.patient) for one in scans], "headers"
    elif all(one.scan.slices > 1 for one in scans):
        names, result.subjects_from = list(map(_owner_of_volume, scans)), "names"
        _require_no_converters(scans, names)
        result.notes.append(
            "No person's ID was found, so each volume or its folder counts as one person. "
            "If anyone was scanned under two names, give --labels with a subject column."
        )
    else:
        names = [""] * len(scans)
    spellings: dict[str, str] = {}
    for one, name in zip(scans, names, strict=True):
        one.subject = spellings.setdefault(subject_key(name), name)


def _patient_ids_tell_subjects_apart(scans: Sequence[Labelled]) -> bool:
    """Anonymising often gives everyone the same one."""
    subjects = {one.scan.patient for one in scans}
    in_one_class = len({(one.scan.patient, one.label) for one in scans}) == len(subjects)
    labels = {one.label for one in scans}
    return (
        "" not in subjects
        and len(subjects) > 1
        and (in_one_class or len(subjects) > 2 * len(labels))
    )


def _owner_of_volume(one: Labelled) -> str:
    """Its path, down to the folder or file below its class's folder, less splits and visits."""
    if one.subject:  # From a column called ID.
        return one.subject
    names = without_splits(VISIT_MARK.sub("", one.scan.path).removeprefix("/").split("/"))
    classes = standard_names([one.label, *names[:-1]])[1:]
    depth = classes.index(one.label) + 2 if one.label in classes else len(names)
    return _RESCAN.sub("", "/".join(names[:depth]), count=1) or one.scan.path


def _require_no_converters(scans: Sequence[Labelled], owners: Sequence[str]) -> None:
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


def _keep_one_label_a_subject(result: Labelling) -> None:
    """Where a diagnosis changes, the first visit's holds, and the visits that differ are unused."""
    subjects = defaultdict(list)
    for one in result.scans:
        subjects[one.subject].append(one)
    result.scans = []
    for subject, scans in subjects.items():
        if len({one.label for one in scans}) > 1:
            earliest = min(visit_order(one.scan.files[0]) for one in scans)
            first = {one.label for one in scans if visit_order(one.scan.files[0]) == earliest}
            if len(first) > 1:
                result.left_out.append(LeftOut("person", subject, "having conflicting labels"))
                continue
            reason = "having another label than at that person's first visit"
            changed = [one.scan.path for one in scans if one.label not in first]
            result.left_out += [LeftOut("file", path, reason) for path in changed]
            scans = [one for one in scans if one.label in first]
        result.scans += scans

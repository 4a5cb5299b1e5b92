"""Build the subjects from scans and a label table, and say why any scan is left out."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ad_ray.data.classes import standard_names
from ad_ray.data.folders import NoLabelsError, folder_label, folder_labels
from ad_ray.data.inventory import StoredScan
from ad_ray.data.layouts import is_study_id, plane_in, subject_in
from ad_ray.data.matching import match_rows
from ad_ray.data.naming import name_subjects
from ad_ray.data.subjects import UNDATED, Covariates, LabelledScan, Subject, group_into_subjects
from ad_ray.data.tables.labels import AGE_TARGET, Entry, LabelTable
from ad_ray.data.visit_matching import WINDOW_DAYS, Match, agreed_row
from ad_ray.errors import MixedPlanesError, UserError, name_some
from ad_ray.storage import Location

UNLABELLED = "unlabelled"


class LeftOut(NamedTuple):
    """A row of left-out.csv: something that is not used, and why."""

    kind: str  # "file", "row" or "person".
    name: str
    reason: str  # It follows "Left out,".


@dataclass(frozen=True)
class Labelling:
    """The subjects that the scans belong to, and what was left out on the way."""

    subjects: tuple[Subject, ...]
    augmented: tuple[Subject, ...]  # Each augmented copy, as a subject with no name.
    named_copies: dict[str, str]  # By path, the subjects that the table gives to copies.
    subjects_from: str  # "table", "names", "headers", or "pixels" if nothing named them.
    left_out: list[LeftOut]
    notes: list[str]
    rows: dict[str, Entry]  # By path, each scan's row of the table.
    matching_days: int | None


@dataclass
class _Draft:
    """What the steps of `label_scans` fill in."""

    scans: list[LabelledScan]
    subjects_from: str = "pixels"
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    copies: dict[str, str] = field(default_factory=dict)
    matching_days: int | None = None


def label_scans(
    root: Location,
    scans: Sequence[StoredScan],
    copies: Sequence[StoredScan],
    table: LabelTable | None,
    needs_labels: bool,
    known_names: Collection[str] = (),
) -> Labelling:
    """Give each scan a label, a subject and covariates, and group the scans into subjects.

    Labels come from the table, or else from the folders. Subjects come from the table, or else from
    the files' names or headers; failing those, they stay unnamed.

    Args:
        root: The folder that the scans' paths are relative to.
        scans: The original scans.
        copies: The augmented copies of those, which take their label from their folder.
        table: The label table, if there is one.
        needs_labels: Whether to refuse scans whose class is unknown.
        known_names: As for `name_subjects`.
    """
    result = _Draft(
        [LabelledScan(one, covariates=Covariates(one.age, scanner=one.scanner)) for one in scans]
    )
    if table:
        _apply_table(root, table, copies, result)
    if not (table and table.has_labels):
        _label_by_folder(result, needs_labels, table)
        folders = sorted({one.label for one in result.scans})
        if "" not in (planes := set(map(plane_in, folders))) and len(planes) > 1:
            raise MixedPlanesError(f"the folders are {name_some(folders)}")
    if not (table and table.has_subjects):
        _name_subjects(result, known_names)
    else:
        _require_one_subject_an_id(result.scans, table)
    by_path = bool(table and table.has_paths and table.has_labels)
    grouped = group_into_subjects(result.scans)
    kept = (_without_conflicts(subject, by_path, result.left_out) for subject in grouped)
    if not (subjects := tuple(filter(None, kept))):
        reasons = dict.fromkeys(f"{one.name}, {one.reason}" for one in result.left_out)
        raise UserError(f"Every scan is left out: {name_some(reasons, 3, '; ')}.")
    copy_labels = standard_names([folder_label(scan.path) for scan in copies])
    augmented = group_into_subjects(map(LabelledScan, copies, copy_labels))
    rows = {one.scan.path: one.row for one in result.scans if one.row}
    return Labelling(
        subjects,
        augmented,
        result.copies,
        result.subjects_from,
        result.left_out,
        result.notes,
        rows,
        result.matching_days,
    )


def _apply_table(
    root: Location, table: LabelTable, copies: Sequence[StoredScan], result: _Draft
) -> None:
    name, scans = table.file.name, [one.scan for one in result.scans]
    matches = match_rows(root, [*scans, *copies], table)
    if not any(match.rows or match.too_far for match in matches[: len(scans)]):
        raise UserError(
            f"No path in {table.file} names an image in {root}. "
            f"Paths are relative to that folder, like {scans[0].path}."
            if table.has_paths
            else f"No subject in {table.file} is named by a file or folder in {root}, such as "
            f"{scans[0].path}, with the same visit. Give the table a path column."
        )
    result.scans, result.notes = [], list(table.notes)
    unused = []
    ageless = []
    for scan, match in zip(scans, matches, strict=False):
        subject = _subject_of(scan, match.rows, table)
        rated = [row for row in match.rows if row.label or not table.has_labels]
        if len({row.label for row in rated}) != 1:
            unused.append((scan, subject, f"having {_lack(match, rated, table)} in {name}"))
            continue
        row = agreed_row(rated)
        age = row.checked_age() or scan.age
        ageless += [scan.path] * (age is None and any(one.checked_age() for one in rated))
        label = repr(age) if table.target == AGE_TARGET else row.label
        covariates = Covariates(age, row.sex, row.site, row.scanner or scan.scanner)
        result.scans.append(LabelledScan(scan, label, subject, covariates, row))
    if ageless:
        result.notes.append(
            f"{name_some(ageless, 2)}: no age is used, as {name} gives several and nothing says "
            "which visit each is from. Give the table a path column."
        )
    if gaps := [match.days_apart for match in matches if match.days_apart]:
        result.notes.append(
            f"Scans without a rating of their own visit took the nearest one within {WINDOW_DAYS} "
            f"days: {len(gaps):,} of them, at most {max(gaps)} days away."
        )
        result.matching_days = WINDOW_DAYS
    kept = {"", *(one.subject for one in result.scans)}
    for scan, subject, reason in unused:
        who = ("file", scan.path) if table.has_paths or subject in kept else ("person", subject)
        result.left_out.append(LeftOut(*who, reason))
    if table.has_subjects:
        result.subjects_from = "table"
        for copy, match in zip(copies, matches[len(scans) :], strict=True):
            result.copies[copy.path] = _subject_of(copy, match.rows, table)
    used = {(row.file, row.line) for match in matches for row in match.rows}
    result.left_out += [
        LeftOut("row", f"{_describe(row)} (line {row.line})", f"having no scan, though in {name}")
        for row in table.entries
        if (row.file, row.line) not in used
    ]


def _lack(match: Match, rated: Sequence[Entry], table: LabelTable) -> str:
    """Why a scan gets no label."""
    rating = f"value of {table.target}" if table.target else "rating" if table.has_labels else "row"
    if rated:
        return f"conflicting values of {table.target}" if table.target else "conflicting labels"
    if match.too_far:
        return f"no {rating} within {WINDOW_DAYS} days"
    return f"no {rating}" if match.rows else "no row"


def _describe(row: Entry) -> str:
    return row.path or f"{row.subject} {row.image or row.visit}".strip() or "no name"


def _subject_of(scan: StoredScan, rows: list[Entry], table: LabelTable) -> str:
    names = {row.subject: row for row in rows}
    if table.has_subjects and "" in names:
        where = f"{names[''].file}, line {names[''].line}"
        raise UserError(f"{where}: the subject is missing. Fill it in or drop the row.")
    if len(names) > 1:
        where = f"{rows[-1].file}, line {rows[-1].line}"
        raise UserError(f"{where}: {scan.path} is listed again with another subject.")
    return rows[0].subject if rows else ""


def _require_one_subject_an_id(scans: Sequence[LabelledScan], table: LabelTable) -> None:
    """A subject column that numbers scans would put one subject in two folds."""
    subjects: dict[str, str] = {}
    for one in scans:
        known = subject_in(one.scan.files[0])
        if is_study_id(known) and subjects.setdefault(known, one.subject) != one.subject:
            raise UserError(
                f"{table.file} gives the files of {known} to both {subjects[known]} and "
                f"{one.subject}. Give each person one subject, or remove that column."
            )


def _label_by_folder(result: _Draft, needs_labels: bool, table: LabelTable | None) -> None:
    paths = [one.scan.files[0] for one in result.scans]
    nested = all(one.scan.slices > 1 or one.scan.patient for one in result.scans)
    try:
        labels = standard_names(folder_labels(paths, nested))
    except NoLabelsError as error:
        if needs_labels and table:
            raise NoLabelsError(
                f"{table.file} has no label column, such as 'label', 'diagnosis' or 'CDR', and "
                f"the folders give no classes either. {error}"
            ) from None
        if needs_labels:
            raise
        labels = [UNLABELLED] * len(paths)
        result.notes.append(f"The classes are unknown. {error}")
    for one, label in zip(result.scans, labels, strict=True):
        one.label = label


def _name_subjects(result: _Draft, known_names: Collection[str]) -> None:
    # Those with an ID and those without may be the same subjects, so only the larger part is used.
    named = [one for one in result.scans if subject_in(one.scan.files[0])]
    unnamed = [one for one in result.scans if not subject_in(one.scan.files[0])]
    if len(named) > len(unnamed):
        scans, others, reason = named, unnamed, "having no person's ID in its name, unlike most"
    else:
        scans, others, reason = unnamed, named, "having a person's ID in its name, unlike most"
    result.scans = scans
    result.left_out += [LeftOut("file", one.scan.path, reason) for one in others]

    names, result.subjects_from, notes = name_subjects(scans, known_names)
    result.notes += notes
    for one, name in zip(scans, names, strict=True):
        one.subject = name


def _without_conflicts(subject: Subject, by_path: bool, left_out: list[LeftOut]) -> Subject | None:
    """Move to `left_out` the visits whose labels differ, though nothing tells their times apart."""
    # Volumes that a table labels one by one, and does not date, may each be a visit.
    is_dated = any(visit.occasion != UNDATED for visit in subject.visits)
    if by_path and not is_dated and all(scan.slices > 1 for scan in subject.scans):
        return subject
    labels = defaultdict(set)
    for visit in subject.visits:
        labels[visit.occasion, visit.covariates.age].add(visit.label)
    sound = tuple(v for v in subject.visits if len(labels[v.occasion, v.covariates.age]) == 1)
    reason = "having conflicting labels"
    if not sound:
        left_out.append(LeftOut("person", subject.name, reason))
        return None
    unsound = (visit for visit in subject.visits if visit not in sound)
    left_out += [LeftOut("file", scan.path, reason) for visit in unsound for scan in visit.scans]
    return replace(subject, visits=sound)

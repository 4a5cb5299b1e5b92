"""Who takes part in a study: the conditions of `--where`, and the subjects of `--exclude`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches

from ad_ray.data.conditions import Condition
from ad_ray.data.labelling import LeftOut
from ad_ray.data.layouts import subject_key
from ad_ray.data.source import Source
from ad_ray.data.subjects import Subject
from ad_ray.data.tables.cells import column_name
from ad_ray.data.tables.exclusions import Exclusions
from ad_ray.errors import UserError, name_some

Reasons = dict[str, str]  # By path, why a scan is left out.

_UNNAMED_COPY = "being an augmented copy, perhaps of someone left out by --where or --exclude"


@dataclass(frozen=True)
class Criteria:
    """A study's inclusion and exclusion criteria. The default keeps everybody."""

    where: tuple[Condition, ...] = ()
    exclude: Exclusions | None = None

    def settings(self) -> dict[str, str | None]:
        """Return what a rerun must repeat. None is also what earlier run folders give."""
        return {
            "where": " and ".join(sorted({one.key for one in self.where})) or None,
            "exclude": self.exclude.digest if self.exclude else None,
        }

    def apply(self, source: Source) -> Source:
        """Return the source without the scans that fail, which get rows in its `left_out`.

        A scan's reason is the first that applies: `exclude`, and then each condition in turn.
        """
        reasons: Reasons = {}
        notes: list[str] = []
        if self.exclude:
            reasons = _excluded(source, self.exclude)
            notes += _unknown_names(source, self.exclude)
        for condition in self.where:
            failing = _failing(source, condition)
            notes += [f"Every scan meets --where {condition}."] * (not failing)
            reasons = failing | reasons
        if reasons and len(reasons) == len(source.table):
            raise UserError(
                f"Every scan is left out, {', or '.join(sorted(set(reasons.values())))}."
            )
        return replace(_without(source, reasons), notes=[*source.notes, *notes])


def _failing(source: Source, condition: Condition) -> Reasons:
    table, column = source.table, column_name(condition.column)
    known = [name for name in table.columns if name and (table[name] != "").any()]
    if column not in known:
        close = get_close_matches(column, known, n=1)
        advice = f"Did you mean {close[0]}?" if close else "Give --labels with that column."
        raise UserError(
            f"--where {condition}: no scan has a value for '{condition.column}'. {advice} "
            f"The columns are {name_some(known, 30)}."
        )
    reasons = {
        False: f"not meeting --where {condition}",
        None: f"having no {condition.column} for --where {condition}",
    }
    outcomes = zip(table.index, condition.test(table[column].tolist()), strict=True)
    return {path: reasons[outcome] for path, outcome in outcomes if not outcome}


def _keys_by_subject(source: Source) -> dict[str, set[str]]:
    """A subject with a pseudonym may be listed under it, or under the PatientID."""
    ids = source.patient_ids
    names = (subject.name for subject in source.subjects)
    return {name: {subject_key(name), subject_key(ids.get(name, name))} for name in names}


def _excluded(source: Source, exclusions: Exclusions) -> Reasons:
    if source.subjects_from == "pixels":
        raise UserError(
            "--exclude needs subjects with names, and these are told apart only by their pixels. "
            "Run `ad-ray audit` on the data, and give its manifest.csv as --labels."
        )
    keys, reason = _keys_by_subject(source), f"being listed by --exclude {exclusions}"
    listed = (one for one in source.subjects if keys[one.name] & exclusions.names.keys())
    return {scan.path: reason for subject in listed for scan in subject.scans}


def _unknown_names(source: Source, exclusions: Exclusions) -> Iterator[str]:
    """A misspelt name would leave its subject in the study, so unknown names are shown."""
    already_out = {subject_key(one.name) for one in source.left_out if one.kind == "person"}
    known = already_out.union(*_keys_by_subject(source).values())
    unknown = [name for key, name in exclusions.names.items() if key not in known]
    if len(unknown) == len(exclusions.names):
        raise UserError(
            f"--exclude {exclusions.file} lists nobody who is in the data. It has names like "
            f"{unknown[0]}, and the data has names like {source.subjects[0].name}."
        )
    if unknown:
        yield (
            f"{len(unknown):,} of the {len(exclusions.names):,} people in {exclusions} "
            f"matched nobody in the data: {name_some(unknown)}."
        )


def _without(source: Source, reasons: Reasons) -> Source:
    if not reasons:
        return source
    subjects, left_out = [], list(source.left_out)
    for subject in source.subjects:
        own = [reasons.get(scan.path, "") for scan in subject.scans]
        if subject.name and own[0] and len(set(own)) == 1:
            left_out.append(LeftOut("person", subject.name, own[0]))
        else:
            paths = (scan.path for scan in subject.scans)
            left_out += [LeftOut("file", path, reasons[path]) for path in paths if path in reasons]
        if not all(own):
            subjects.append(_keeping(subject, reasons))
    # Without its original, a copy could be traced to the wrong subject, and so be trained on.
    copies = {one.scans[0].path: one for one in source.augmented}
    unnamed = [path for path in copies if not source.named_copies.get(path)]
    return replace(
        source,
        subjects=tuple(subjects),
        augmented=tuple(one for path, one in copies.items() if source.named_copies.get(path)),
        left_out=[*left_out, *(LeftOut("file", path, _UNNAMED_COPY) for path in unnamed)],
    )


def _keeping(subject: Subject, reasons: Mapping[str, str]) -> Subject:
    visits = (
        replace(visit, scans=tuple(scan for scan in visit.scans if scan.path not in reasons))
        for visit in subject.visits
    )
    return replace(subject, visits=tuple(visit for visit in visits if visit.scans))

"""BIDS's own tables: participants.tsv, joined with the sessions.tsv files that go with it."""

import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ad_ray.data.layouts import subject_in, subject_key
from ad_ray.data.tables.cells import EmptyTableError, NoHeaderError, TextTable, read_table
from ad_ray.data.tables.labels import LABEL, SUBJECT, LabelTable, describe_rows, is_header
from ad_ray.errors import UserError
from ad_ray.storage import Location, for_each

PARTICIPANTS = "participants.tsv"
_SUBJECTS_SESSIONS = re.compile(r"(.*/|)(sub-[^/]+)/\2_sessions\.tsv")
_PARTICIPANT, _SESSION = "participantid", "sessionid"


def read_bids_tables(
    root: Location, paths: Sequence[str], others: Sequence[str], target: str = ""
) -> LabelTable | None:
    """Read a BIDS study's tables as one, or return None if they give no label and no age.

    Args:
        paths: The files below `root` that may be scans.
        others: Its other files.
    """
    studies = {path: study for path in others if (study := _study_of(path)) is not None}
    if not studies:
        return None
    study = min(studies.values(), key=len)
    names = [path for path, own in studies.items() if own == study]
    tables = dict(zip(names, for_each([root / name for name in names], _read), strict=True))
    participants = tables.pop(study + PARTICIPANTS, None)
    sessions = [_with_participant(table, name) for name, table in tables.items() if table]
    if not (table := _join(participants, sessions, root / f"{study}sub-*_sessions.tsv")):
        return None
    if not is_header(set(table.header), target):
        return None
    # Every study has its own sub-01.
    if outside := [path for path in paths if not path.startswith(study) and subject_in(path)]:
        raise UserError(
            f"{min(names, key=len)} may not describe {outside[0]}, which is outside its folder. "
            "Give one study's folder, or give --labels with a path column."
        )
    by_session = {name for one in sessions for _, row in one.rows for name in row}
    if target in by_session or (not target and by_session & set(LABEL)):
        name = "sessions.tsv" if study + "sessions.tsv" in tables else "sub-*_sessions.tsv"
        return describe_rows(replace(table, file=root / f"{study}{name}"), target, by_session)
    return replace(describe_rows(table, target), rates_visits=not sessions)


def _study_of(path: str) -> str | None:
    """The folder of the study that this is a table of, or None if it is no such table."""
    if posixpath.basename(path) in (PARTICIPANTS, "sessions.tsv"):
        return path.removesuffix(posixpath.basename(path))
    return found[1] if (found := _SUBJECTS_SESSIONS.fullmatch(path)) else None


def _read(file: Location) -> TextTable | None:
    with suppress(EmptyTableError):
        if file.name != PARTICIPANTS:
            return read_table(
                file, lambda names: _SESSION in names, "that BIDS requires: session_id"
            )
        with suppress(NoHeaderError):  # The folders may give the labels.
            return read_table(file, lambda names: bool(names & set(SUBJECT)), "participant_id")
    return None


def _with_participant(table: TextTable, path: str) -> TextTable:
    if not (found := _SUBJECTS_SESSIONS.fullmatch(path)):
        return table
    return replace(table, rows=[(n, row | {_PARTICIPANT: found[2]}) for n, row in table.rows])


def _join(
    participants: TextTable | None, sessions: Sequence[TextTable], pattern: Location
) -> TextTable | None:
    """A row for each session, with its participant's cells, and one for anyone without sessions."""
    if not sessions:
        return participants
    header = [_PARTICIPANT, *(name for table in sessions for name in table.header)]
    alone: dict[str, tuple[Location, int, dict[str, str]]] = {}
    shared: dict[str, dict[str, str]] = {}
    if participants:
        subject = participants.column(SUBJECT)
        for line, row in participants.rows:
            row = {_PARTICIPANT if name == subject else name: cell for name, cell in row.items()}
            key = subject_key(row.get(_PARTICIPANT, ""))
            alone[key] = participants.file, line, row
            # An unrated session takes no other day's label, and this age is the first session's.
            shared[key] = {
                "agebl" if name == "age" else name: cell
                for name, cell in row.items()
                if not (name in LABEL and name in header)
            }
        header += [name for name in participants.header if name != subject]
        header += ["agebl"] * ("age" in participants.header)
    rows = []
    for table in sessions:
        for line, row in table.rows:
            alone.pop(key := subject_key(row.get(_PARTICIPANT, "")), None)
            rows.append((table.file, line, shared.get(key, {}) | row))
    rows += alone.values()
    return TextTable(
        participants.file if participants else pattern,
        list(dict.fromkeys(header)),
        [(line, row) for _, line, row in rows],
        [file for file, *_ in rows],
    )

"""Find each scan's rows in a label table, by its path or by the subject in its name."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set

from ad_ray.data.inventory import StoredScan
from ad_ray.data.layouts import select_scans, study_of, subject_in, subject_key
from ad_ray.data.tables.labels import Entry, LabelTable, path_key
from ad_ray.data.visit_matching import Match, match_visits, with_later_ages
from ad_ray.errors import UserError
from ad_ray.storage import Location

_BEFORE_A_BREAK = re.compile(r"[_\-. ]|$")


def match_rows(root: Location, scans: Sequence[StoredScan], table: LabelTable) -> list[Match]:
    """Return each scan's rows of the table: none, one or several."""
    if not table.has_paths:
        return with_later_ages(scans, match_visits(scans, _by_subject(scans, table), table))
    # A row for a subject's folder does not make scans of the masks and tissue maps in it.
    inheriting = set(select_scans([scan.files[0] for scan in scans])[0])
    return with_later_ages(scans, list(map(Match, _by_path(root, scans, table, inheriting))))


def named_exactly(root: Location, scans: Sequence[StoredScan], table: LabelTable) -> list[bool]:
    """Tell for each scan whether a row names it, and not just a folder above it."""
    return list(map(bool, _by_path(root, scans, table, set())))


def _by_path(
    root: Location, scans: Sequence[StoredScan], table: LabelTable, inheriting: Set[str]
) -> list[list[Entry]]:
    """A row names a scan, one of its files, a folder above it, or a file name that is unique.

    Only the scans whose first file is in `inheriting` take the rows of folders above them.
    """
    prefix, rows = path_key(str(root.absolute())) + "/", defaultdict(list)
    for entry in table.entries:
        rows[entry.path.removeprefix(prefix)].append(entry)
    uses = Counter(posixpath.basename(path_key(scan.path)) for scan in scans)

    def rows_of(scan: StoredScan) -> list[Entry]:
        own = dict.fromkeys(map(path_key, (scan.path, *scan.files)))
        folder, name = posixpath.split(next(iter(own)))
        found = [entry for key in own for entry in rows.get(key, ())]
        while folder.strip("/") and not found and scan.files[0] in inheriting:
            found, folder = rows.get(folder, []), posixpath.dirname(folder)
        return found or (rows.get(name, []) if uses[name] == 1 else [])

    return list(map(rows_of, scans))


def _by_subject(scans: Sequence[StoredScan], table: LabelTable) -> list[list[Entry]]:
    rows = defaultdict(list)
    for entry in table.entries:
        if entry.subject:
            rows[subject_key(entry.subject)].append(entry)
    if table.by_rid:
        ids = [subject_in(scan.files[0]) for scan in scans]
        if any(rids := [study_of(one) == "ADNI" and one.upper().rpartition("S")[2] for one in ids]):
            return [rows.get(subject_key(rid.lstrip("_")), []) if rid else [] for rid in rids]
    return [rows.get(subject, []) for subject in _subjects_of(scans, rows.keys(), table)]


def _subjects_of(scans: Sequence[StoredScan], subjects: Set[str], table: LabelTable) -> list[str]:
    """Each scan's `subject_key`, or empty. One reading of the paths must hold for all of them."""
    ids = [subject_key(subject_in(scan.files[0])) for scan in scans]
    paths = ["" if known else path_key(scan.path) for scan, known in zip(scans, ids, strict=True)]
    in_folders = [list(dict.fromkeys(_named(path.split("/")[:-1], subjects))) for path in paths]
    in_names = [list(_named(path.split("/")[-1:], subjects)) for path in paths]
    # In 12/3.png the 3 is a slice, even if someone is called 3: it recurs in other folders.
    numbered = Counter(
        posixpath.basename(path)
        for path, named in zip(paths, in_names, strict=True)
        if named and named[0].isdigit()
    )
    numbers_recur = max(numbered.values(), default=0) > 1
    if numbers_recur and not any(in_folders) and not any(scan.patient for scan in scans):
        raise UserError(
            f"Several folders hold a {numbered.most_common(1)[0][0]}, so its number may not be a "
            f"subject in {table.file.name}. Give the table a path column."
        )

    def subject_of(scan: StoredScan, above: list[str], own: list[str]) -> str:
        found = [*dict.fromkeys(above + [n for n in own if not (numbers_recur and n.isdigit())])]
        if (patient := subject_key(scan.patient)) in subjects:
            found = [patient] if patient in found else [patient, *found]
        if len(found) > 1:
            raise UserError(
                f"{scan.path} could belong to {' or to '.join(found[:2])} in {table.file.name}. "
                "Give the table a path column."
            )
        return found[0] if found else ""

    clues = zip(scans, in_folders, in_names, strict=True)
    return [known or subject_of(*clue) for known, clue in zip(ids, clues, strict=True)]


def _named(names: Sequence[str], subjects: Set[str]) -> Iterator[str]:
    """The subject that each name starts with: p1 for p1_slice3.png, but not for p12.png."""
    for name in names:
        starts = [subject_key(name[: end.start()]) for end in _BEFORE_A_BREAK.finditer(name)]
        yield from [start for start in starts if start in subjects][-1:]

"""Find each scan's rows in a label table, by its path or by the person in its name."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ad_ray.data.inventory import StoredScan
from ad_ray.data.studies import person_in, person_key, visit_in, visit_key
from ad_ray.data.tables.labels import Entry, LabelTable, path_key
from ad_ray.errors import UserError
from ad_ray.storage import Location

_BEFORE_A_BREAK = re.compile(r"[_\-. ]|$")


def match_rows(root: Location, scans: Sequence[StoredScan], table: LabelTable) -> list[list[Entry]]:
    return _by_path(root, scans, table) if table.has_paths else _by_person(scans, table)


def _by_path(root: Location, scans: Sequence[StoredScan], table: LabelTable) -> list[list[Entry]]:
    """A row names a scan, one of its files, a folder above it, or a file name that is unique."""
    prefix, rows = path_key(str(root.absolute())) + "/", defaultdict(list)
    for entry in table.entries:
        rows[entry.path.removeprefix(prefix)].append(entry)
    uses = Counter(posixpath.basename(path_key(scan.path)) for scan in scans)

    def rows_of(scan: StoredScan) -> list[Entry]:
        own = dict.fromkeys(map(path_key, (scan.path, *scan.files)))
        folder, name = posixpath.split(next(iter(own)))
        found = [entry for key in own for entry in rows.get(key, ())]
        while folder and not found:
            found, folder = rows.get(folder, []), posixpath.dirname(folder)
        return found or (rows.get(name, []) if uses[name] == 1 else [])

    return list(map(rows_of, scans))


def _by_person(scans: Sequence[StoredScan], table: LabelTable) -> list[list[Entry]]:
    rows = defaultdict(list)
    for entry in table.entries:
        if entry.subject:
            rows[person_key(entry.subject)].append(entry)

    def rows_of(scan: StoredScan) -> list[Entry]:
        if known := person_in(scan.path):
            people = [person_key(known)]
        elif scan.patient and person_key(scan.patient) in rows:
            people = [person_key(scan.patient)]
        else:
            # In 12/3.png the 3 is a slice, even if someone is called 3.
            *folders, name = path_key(scan.path).split("/")
            people = list(dict.fromkeys(_named(folders, rows))) or list(_named([name], rows))
        if len(people) > 1:
            raise UserError(
                f"{scan.path} could belong to {' or to '.join(people[:2])} in {table.file.name}. "
                "Give the table a path column."
            )
        found, visit = rows.get(people[0], []) if people else [], visit_in(scan.files[0])
        return [e for e in found if not (visit and e.visit) or visit_key(e.visit) == visit]

    return list(map(rows_of, scans))


def _named(names: Sequence[str], people: dict[str, list[Entry]]) -> Iterator[str]:
    """The person that each name starts with: p1 for p1_slice3.png, but not for p12.png."""
    for name in names:
        starts = [person_key(name[: end.start()]) for end in _BEFORE_A_BREAK.finditer(name)]
        yield from [start for start in starts if start in people][-1:]

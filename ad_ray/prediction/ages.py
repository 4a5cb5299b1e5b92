"""Give scans the age that the user states, or their own rows' ages from a table."""

from collections.abc import Sequence

from ad_ray.data.layouts import subject_in, subject_key
from ad_ray.data.scan_rows import rows_from_table
from ad_ray.errors import UserError
from ad_ray.inference.age_origin import ScanAge, given_age
from ad_ray.prediction.scans import ScanFiles, find_scans
from ad_ray.storage import Location


def find_scans_with_ages(
    paths: Sequence[Location], one_subject: bool, age: float | None, table: Location | None
) -> list[ScanFiles]:
    """Return `find_scans`, each with `age`, or with its subject, visit and age from `table`."""
    given = given_age(age)
    if given.origin and table:
        raise UserError("Give --age for one person or --labels for many, not both.")
    scans = find_scans(paths, one_subject and not table)
    if table:
        return _with_rows(scans, table)
    if given.origin:
        _require_one_subject(scans)
    return [scan._replace(age=given) for scan in scans]


def _with_rows(scans: Sequence[ScanFiles], table: Location) -> list[ScanFiles]:
    rows = rows_from_table(table, [(scan.place, scan.files) for scan in scans])
    missing = ScanAge(remarks=(f"{table.name} gives no age for it",))
    return [
        scan._replace(
            age=missing if row.age is None else ScanAge(row.age, "table"),
            subject=row.subject,
            visit=row.visit,
        )
        for scan, row in zip(scans, rows, strict=True)
    ]


def _require_one_subject(scans: Sequence[ScanFiles]) -> None:
    """As far as the IDs in the paths and headers tell."""
    for ids in ([subject_in(str(one.place)) for one in scans], [one.patient for one in scans]):
        places = {subject_key(n): one.place for n, one in zip(ids, scans, strict=True) if n}
        if len(places) > 1:
            first, second, *_ = places.values()
            raise UserError(
                f"--age is one person's age, but {first} and {second} are of different people. "
                "Give --labels with each person's age."
            )

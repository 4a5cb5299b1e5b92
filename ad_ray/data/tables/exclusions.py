"""What an `--exclude` table says: the subjects to leave out."""

import hashlib
from dataclasses import dataclass

from ad_ray.data.layouts import subject_key
from ad_ray.data.tables.cells import read_table
from ad_ray.data.tables.labels import SUBJECT
from ad_ray.errors import UserError
from ad_ray.storage import Location

_COLUMNS = (*SUBJECT, "id")


@dataclass(frozen=True)
class Exclusions:
    """The subjects that the user lists."""

    file: Location
    names: dict[str, str]  # As the table writes them, by `subject_key`.

    def __str__(self) -> str:
        return self.file.name

    @property
    def digest(self) -> str:
        """A short hash of who is listed."""
        return hashlib.sha256(repr(sorted(self.names)).encode()).hexdigest()[:12]


def read_exclusions(file: Location) -> Exclusions:
    """Read an `--exclude` table. Only its subject column matters."""
    table = read_table(file, lambda names: not names.isdisjoint(_COLUMNS), "subject")
    subject = table.column(_COLUMNS)
    table.require_plain_text([subject])
    if not (names := [row[subject] for _, row in table.rows if subject in row]):
        raise UserError(f"{file} names nobody in its '{subject}' column.")
    return Exclusions(file, {subject_key(name): name for name in names})

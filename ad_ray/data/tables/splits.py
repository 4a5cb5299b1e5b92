"""What a `--splits` table says: each subject's fold."""

import hashlib
from dataclasses import dataclass

from ad_ray.data.layouts import natural_order, subject_key, without_padding
from ad_ray.data.tables.cells import read_table
from ad_ray.data.tables.labels import SUBJECT
from ad_ray.errors import UserError
from ad_ray.storage import Location

_MOST_FOLDS = 100


@dataclass(frozen=True)
class Splits:
    """The folds that the user gave."""

    file: Location
    fold_of: dict[str, str]  # By `subject_key`. A fold's name is any text, such as a site's.

    @property
    def names(self) -> list[str]:
        """The folds' names, in order."""
        return sorted(set(self.fold_of.values()), key=natural_order)

    @property
    def digest(self) -> str:
        """A short hash of who is in which fold."""
        return hashlib.sha256(repr(sorted(self.fold_of.items())).encode()).hexdigest()[:12]


def read_splits(file: Location) -> Splits:
    """Read a `--splits` table, and refuse one that puts a subject in two folds."""
    table = read_table(
        file, lambda names: "fold" in names and bool(names & set(SUBJECT)), "subject and fold"
    )
    subject, fold = table.column(SUBJECT), table.column(["fold"])
    table.require_plain_text([subject, fold])
    fold_of: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for line, row in table.rows:
        if subject not in row or fold not in row:
            continue  # Whoever this leaves without a fold is named later.
        name = " ".join(row[fold].split())
        name = spellings.setdefault(without_padding(name.casefold()), name)
        if (first := fold_of.setdefault(subject_key(row[subject]), name)) != name:
            raise UserError(
                f"{file}, line {line}: {row[subject]} is in the folds {first} and {name}. "
                "All of a person's scans belong in one."
            )
    if not 2 <= len(spellings) <= _MOST_FOLDS:
        raise UserError(f"{file} names {len(spellings):,} folds; it needs 2 to {_MOST_FOLDS}.")
    return Splits(file, fold_of)

"""The manifest: a row an image, with `path`, `label`, `split`, `digest` and `subject`."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ad_ray.data.classes import standard_names
from ad_ray.data.decode import read_scan
from ad_ray.data.folders import AUGMENTED, folder_labels, list_files, split_of
from ad_ray.data.label_table import path_key, read_label_table
from ad_ray.errors import BadImageError, UserError, name_some
from ad_ray.storage import Location, for_each


@dataclass(frozen=True)
class Source:
    """`images` has no `subject` column yet unless a table named the people.

    `copies` are the files of an augmented set, which have no person.
    """

    root: Location
    images: pd.DataFrame
    copies: pd.DataFrame
    notes: list[str]

    def of_copies(self) -> "Source":
        return Source(self.root, self.copies, self.copies[:0], [])


def read_source(root: Location, table: Location | None) -> Source:
    paths, others = list_files(root)
    copies = [path for path in paths if split_of(path) == AUGMENTED]
    if not (paths := sorted(set(paths) - set(copies))):
        raise UserError(f"{root} holds only augmented copies; put OriginalDataset/ beside them.")
    notes = []
    if others := [path for path in others if Path(path).suffix.lower() not in _PAPERWORK]:
        notes.append(f"Not read, being neither JPEG nor PNG: {name_some(others)}.")
    if copies:
        notes.append(
            f"{len(copies):,} augmented copies have no known person, so only tinynet's "
            "--protocol paper uses them."
        )
    images = _from_folders(paths) if table is None else _match_table(root, paths, table, notes)
    images = _complete(root, images)
    if table is not None:
        _check_named_people(images, table)
    return Source(root.absolute(), images, _complete(root, _from_folders(copies)), notes)


def fingerprint(images: pd.DataFrame) -> str:
    return hashlib.sha256(images.to_csv(index=False, lineterminator="\n").encode()).hexdigest()


def _from_folders(paths: list[str]) -> pd.DataFrame:
    return pd.DataFrame({"path": paths, "label": folder_labels(paths)})


def _complete(root: Location, images: pd.DataFrame) -> pd.DataFrame:
    images["label"] = standard_names(images["label"].tolist())
    images["split"] = images["path"].map(split_of)
    images["digest"] = for_each([root / path for path in images["path"]], _digest)
    # Ordered by content, so that renaming files changes no result.
    return images.sort_values(["digest", "path"], ignore_index=True)


_PAPERWORK = {".csv", ".tsv", ".txt", ".md", ".json"}


def _match_table(
    root: Location, paths: list[str], table: Location, notes: list[str]
) -> pd.DataFrame:
    entries = read_label_table(table, root)
    keys = {path: path_key(path) for path in paths}
    rows = [(path, *entries[key]) for path, key in keys.items() if key in entries]
    if not rows:
        raise UserError(
            f"No path in {table} names an image in {root}. "
            f"Paths are relative to that folder, like {paths[0]}."
        )
    if unlisted := [path for path, key in keys.items() if key not in entries]:
        notes.append(f"Left out, having no row in {table.name}: {name_some(unlisted)}.")
    if absent := sorted(entries.keys() - keys.values()):
        notes.append(f"In {table.name} but not among the images: {name_some(absent)}.")
    return pd.DataFrame(rows, columns=["path", "label", "subject"])


def _digest(file: Location) -> str:
    try:
        return hashlib.sha256(read_scan(file)).hexdigest()
    except BadImageError as error:
        raise UserError(f"{file}: {error}.") from error


def first_disagreement(images: pd.DataFrame, within: str, about: str) -> pd.DataFrame | None:
    """Two rows that share `within` and differ in `about`, if there are any."""
    distinct = images.drop_duplicates([within, about])
    clashes = distinct[distinct.duplicated(within, keep=False)]
    return None if clashes.empty else clashes[clashes[within] == clashes[within].iloc[0]].head(2)


def _check_named_people(images: pd.DataFrame, table: Location) -> None:
    if (pair := first_disagreement(images, "subject", "label")) is not None:
        raise UserError(
            f"{table} gives subject {pair['subject'].iloc[0]} two labels, "
            f"{' and '.join(pair['label'])} ({', '.join(pair['path'])}). A person needs one."
        )
    if (pair := first_disagreement(images, "digest", "subject")) is not None:
        raise UserError(
            f"{' and '.join(pair['path'])} are the same file, but {table} gives them to "
            f"{' and '.join(pair['subject'])}. Correct the table or remove the copy."
        )

"""The manifest: a row a slice, with `path`, `label`, `split`, `digest` and `subject`."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from ad_ray.data import folders
from ad_ray.data.classes import standard_names
from ad_ray.data.inventory import StoredScan, read_slices, take_inventory
from ad_ray.data.labelling import Labelled, LeftOut, label_scans
from ad_ray.data.layouts import select_scans, subject_in
from ad_ray.data.tables.cells import NoHeaderError
from ad_ray.data.tables.labels import LabelTable, read_label_table
from ad_ray.errors import BadImageError, UserError, name_some
from ad_ray.storage import Location

COVARIATES = ["age", "sex", "site"]
_DETAILS = ["slice", *COVARIATES]  # `slice` is a place in a volume, from the bottom, or else -1.
_PAPERWORK = re.compile(
    r"(\.([ct]sv|xlsx|txt|md|json|xml|lst)|_t4|(^|/)(readme|licen[cs]e|changes|dicomdir))$",
    re.IGNORECASE,
)
_PARTICIPANTS = "participants.tsv"


@dataclass(frozen=True)
class Source:
    """`images` has no `subject` column yet unless something named the subjects.

    `copies` are the files of an augmented set; `named_copies` has the subjects of any in a table.
    """

    root: Location
    scans: Mapping[str, StoredScan]  # By path.
    images: pd.DataFrame
    copies: pd.DataFrame
    named_copies: Mapping[str, str]
    subjects_from: str
    left_out: list[LeftOut]
    notes: list[str]

    def of_copies(self) -> "Source":
        return replace(self, images=self.copies, copies=self.copies[:0])

    def read_slices(self, rows: pd.DataFrame) -> list[np.ndarray]:
        """These rows' slices as decoded, for showing."""
        slices = {}
        for path in set(rows["path"]):
            try:
                slices[path] = read_slices(self.root, self.scans[path])
            except BadImageError as error:
                raise UserError(f"{self.root / path}: {error}.") from error
        return [slices[p][max(0, n)] for p, n in zip(rows["path"], rows["slice"], strict=True)]


def read_source(root: Location, table: Location | None, needs_labels: bool = True) -> Source:
    paths, others = folders.list_files(root)
    labels = read_label_table(table) if table else _participants(root, paths, others)
    paths, skipped = (paths, []) if labels and labels.has_paths else select_scans(paths)
    if not (scans := take_inventory(root, paths)):
        raise folders.no_scans(root)
    copy_paths = folders.find_copies([scan.path for scan in scans])
    copies = [scan for scan in scans if scan.path in copy_paths]
    if not (originals := [scan for scan in scans if scan.path not in copy_paths]):
        raise UserError(f"{root} holds only augmented copies; put OriginalDataset/ beside them.")

    found = label_scans(root, originals, copies, labels, needs_labels)
    used = [*(one.scan for one in found.scans), *copies]
    folders.require_few_enough(root, sum(scan.slices for scan in used))
    if unread := next((scan for scan in used if scan.problem), None):
        raise UserError(f"{root / unread.path}: {unread.problem}.")
    images = _frame(found.scans, named=found.subjects_from != "pixels")
    if (
        needs_labels  # An audit reports them instead.
        and "subject" in images
        and (pair := first_disagreement(images, "digest", "subject")) is not None
    ):
        raise UserError(
            f"{' and '.join(pair['path'])} are the same file, but belong to "
            f"{' and '.join(pair['subject'])}. Remove the copy, or give --labels that agree."
        )
    copy_labels = standard_names([folders.folder_label(scan.path) for scan in copies])
    copy_rows = _frame(list(map(Labelled, copies, copy_labels)), named=False)
    unread_files = {*paths, *others} - {file for scan in scans for file in scan.files}
    unknown = [path for path in sorted(unread_files) if not _PAPERWORK.search(path)]
    skipped += [(path, "being in no format that is read") for path in unknown]
    return Source(
        root.absolute(),
        {scan.path: scan for scan in used},
        images,
        copy_rows.assign(split=folders.AUGMENTED),
        found.copies,
        found.subjects_from,
        [*dict.fromkeys(found.left_out), *(LeftOut("file", *one) for one in skipped)],
        [*found.notes, *_format_notes(used)],
    )


def _participants(root: Location, paths: Sequence[str], others: Sequence[str]) -> LabelTable | None:
    """BIDS's own table, if it can give the labels."""
    if not (tables := [path for path in others if PurePosixPath(path).name == _PARTICIPANTS]):
        return None
    nearest = min(tables, key=len)
    try:
        table = read_label_table(root / nearest)
    except NoHeaderError:
        return None
    study = nearest.removesuffix(_PARTICIPANTS)
    # Every study has its own sub-01.
    if outside := [path for path in paths if not path.startswith(study) and subject_in(path)]:
        raise UserError(
            f"{nearest} may not describe {outside[0]}, which is outside its folder. "
            "Give one study's folder, or give --labels with a path column."
        )
    return table


def _frame(scans: Sequence[Labelled], named: bool) -> pd.DataFrame:
    rows = [
        (
            *(one.scan.path, one.label, one.subject, folders.split_of(one.scan.files[0]), digest),
            *(number if one.scan.slices > 1 else -1, one.age, one.sex, one.site),
        )
        for one in scans
        for number, digest in enumerate(one.scan.slice_digests)
    ]
    images = pd.DataFrame(rows, columns=["path", "label", "subject", "split", "digest", *_DETAILS])
    # Ordered by content, so that renaming files changes no result.
    images = images.sort_values(["digest", "path"], ignore_index=True)
    return images if named else images.drop(columns="subject")


def _format_notes(scans: Sequence[StoredScan]) -> Iterator[str]:
    paths = defaultdict(list)
    for scan in scans:
        if scan.note:
            paths[scan.note].append(scan.path)
    return (f"{name_some(names, 2)}: {note}." for note, names in paths.items())


def fingerprint(images: pd.DataFrame) -> str:
    """Run folders store this, so it must stay the same for the same images."""
    text = images.drop(columns=_DETAILS).to_csv(index=False, lineterminator="\n")
    return hashlib.sha256(text.encode()).hexdigest()


def first_disagreement(images: pd.DataFrame, within: str, about: str) -> pd.DataFrame | None:
    """Two rows that share `within` and differ in `about`, if there are any."""
    distinct = images.drop_duplicates([within, about])
    clashes = distinct[distinct.duplicated(within, keep=False)]
    return None if clashes.empty else clashes[clashes[within] == clashes[within].iloc[0]].head(2)

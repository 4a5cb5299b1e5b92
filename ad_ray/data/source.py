"""Read a folder of scans into a `Source`: its subjects, and the table of their images."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from ad_ray.data import folders
from ad_ray.data.classes import is_further_control
from ad_ray.data.gains import with_gains
from ad_ray.data.inventory import StoredScan, take_inventory
from ad_ray.data.labelling import LeftOut, label_scans
from ad_ray.data.layouts import select_scans
from ad_ray.data.matching import named_exactly
from ad_ray.data.selection.stored import reasons_against_stored, split_by_reason, unread_files
from ad_ray.data.subjects import Covariates, Subject
from ad_ray.data.tables.bids import PARTICIPANTS, read_bids_tables
from ad_ray.data.tables.cells import column_name
from ad_ray.data.tables.labels import Entry, LabelTable, read_label_table
from ad_ray.data.tables.numbers import numbers_in
from ad_ray.errors import UserError, name_some
from ad_ray.storage import Location

COVARIATES = list(Covariates._fields)
# `slice` is a place in a volume, from the bottom, or else -1.
_DETAILS = ["slice", "visit", *COVARIATES]


@dataclass(frozen=True)
class Source:
    """A data set's subjects, and the table of images that follows from them."""

    root: Location
    subjects: tuple[Subject, ...]
    augmented: tuple[Subject, ...]  # The files of an augmented set, each as an unnamed subject.
    named_copies: Mapping[str, str]  # By path, the subjects that a label table gives to copies.
    subjects_from: str  # "table", "names", "headers", or "pixels" if nothing named them.
    left_out: list[LeftOut]
    notes: list[str]
    rows: Mapping[str, Entry] = field(default_factory=dict)  # By path, from the label table.
    found: Mapping[str, int] = field(default_factory=dict)  # By path, used or not: its files.
    matching_days: int | None = None  # The window, if any scan took a rating from another day.

    @cached_property
    def images(self) -> pd.DataFrame:
        """A row for each picture, and for each slice of each volume.

        The columns are `path`, `label`, `subject`, `split`, `digest`, `slice`, `visit` and the
        covariates. `subject` is missing if nothing named the subjects.
        """
        return _table_of_images(self.subjects)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each scan's whole row of the label table, as text, indexed by the scan's `path`.

        Columns go by their `column_name`, and a missing cell is "". `age` is always the age at the
        scan. `subject`, `visit`, `label` and the covariates are added if the table lacks them.
        """
        scans = self.images.drop_duplicates("path").set_index("path")
        own = [self.rows[path].cells if path in self.rows else {} for path in scans.index]
        table = pd.DataFrame(own, index=scans.index, dtype=object).fillna("")
        known = scans.filter(["subject", "visit", "label", *COVARIATES])
        ages = known["age"].map("{:g}".format, na_action="ignore").astype(object).fillna("")
        return table.join(known.drop(columns=table.columns, errors="ignore")).assign(age=ages)

    def numbers(self, column: str) -> pd.Series:
        """Return a column of `table` as numbers, with NaN where a cell is missing."""
        if (name := column_name(column)) not in self.table:
            raise UserError(
                f"There is no column '{column}', only {name_some(self.table.columns, 30)}."
            )
        cells = self.table[name]
        numbers = pd.Series(numbers_in(cells.tolist(), column), cells.index, float)
        if len(odd := cells[(cells != "") & numbers.isna()]):
            raise UserError(f"The {column} of {odd.index[0]} is '{odd.iloc[0]}', not a number.")
        return numbers

    @property
    def patient_ids(self) -> dict[str, str]:
        """By subject, the PatientID that its pseudonym stands for. Never show or store these."""
        named = self.subjects if self.subjects_from == "headers" else ()
        return {subject.name: subject.scans[0].patient for subject in named}

    @cached_property
    def copies(self) -> pd.DataFrame:
        """The same table for the augmented copies, with no `subject`."""
        return self.of_copies.images.assign(split=folders.AUGMENTED)

    @cached_property
    def scans(self) -> Mapping[str, StoredScan]:
        """Every scan that is used, augmented copies included, by its path."""
        everyone = (*self.subjects, *self.augmented)
        return {scan.path: scan for subject in everyone for scan in subject.scans}

    def without_copies(self) -> "Source":
        """Return the originals alone."""
        return replace(self, augmented=()) if self.augmented else self  # Which keeps its tables.

    @cached_property
    def of_copies(self) -> "Source":
        """The augmented copies as a source of their own."""
        return replace(self, subjects=self.augmented, augmented=())


def read_source(
    root: Location,
    table: Location | None,
    needs_labels: bool = True,
    cache: Location | None = None,
    known_names: Collection[str] = (),
    target: str | None = None,
    choose: Callable[[Source], Source] | None = None,
) -> Source:
    """Find the T1 scans below `root`, and group them into labelled subjects.

    Args:
        root: A plain folder of scans.
        table: The label table. Without one, BIDS's participants.tsv or the folders give the labels.
        needs_labels: False for an audit, which also takes scans whose class is unknown.
        cache: A folder in which to keep what the volumes' pixels showed.
        known_names: The `subject_key`s in a table of folds or an earlier run, perhaps PatientIDs.
        target: A numeric column of the table that is to be learnt. Its numbers are the labels.
        choose: Leaves out the scans that the user does not want, before any is checked.
    """
    paths, others = folders.list_files(root)
    labels = _read_labels(root, table, paths, others, column_name(target or ""))
    paths, skipped = (paths, []) if labels and labels.has_paths else select_scans(paths)
    everything = take_inventory(root, paths)
    reasons, notes = _judge(root, everything, others, labels, cache)
    scans, not_t1 = split_by_reason(root, everything, reasons)
    copy_paths = folders.find_copies([scan.path for scan in scans])
    copies = [scan for scan in scans if scan.path in copy_paths]
    if not (originals := [scan for scan in scans if scan.path not in copy_paths]):
        raise UserError(f"{root} holds only augmented copies; put OriginalDataset/ beside them.")

    found = label_scans(root, originals, copies, labels, needs_labels, known_names)
    unread = [
        *(LeftOut("file", *one) for one in skipped),
        *unread_files([*paths, *others], everything),
    ]
    source = Source(
        root.absolute(),
        found.subjects,
        found.augmented,
        found.named_copies,
        found.subjects_from,
        [*dict.fromkeys(found.left_out), *not_t1, *unread],
        [*found.notes, *notes],
        found.rows,
        {scan.path: len(scan.files) for scan in everything} | {one.name: 1 for one in unread},
        found.matching_days,
    )
    source = choose(source) if choose else source
    used = list(source.scans.values())
    folders.require_few_enough(root, sum(scan.slices for scan in used))
    if damaged := next((scan for scan in used if scan.problem), None):
        raise UserError(f"{root / damaged.path}: {damaged.problem}.")
    source = replace(
        source,
        subjects=tuple(with_gains(root, subject) for subject in source.subjects),
        notes=[*source.notes, *format_notes(used)],
    )
    if needs_labels and "subject" in source.images:  # An audit reports shared files instead.
        _require_one_subject_a_file(source.images)
    return source


def _judge(
    root: Location,
    scans: Sequence[StoredScan],
    others: Sequence[str],
    labels: LabelTable | None,
    cache: Location | None,
) -> tuple[list[str], list[str]]:
    """Each scan's reason to be left out, and notes on those that the table overrules."""
    reasons = reasons_against_stored(root, scans, others, cache)
    if not (labels and labels.has_paths and any(reasons)):
        return reasons, []
    overruled = defaultdict(list)
    for number, is_named in enumerate(named_exactly(root, scans, labels)):
        if is_named and reasons[number]:
            overruled[reasons[number]].append(scans[number].path)
            reasons[number] = ""
    return reasons, [
        f"{name_some(paths, 2)}: used because {labels.file.name} names each, despite {reason}."
        for reason, paths in overruled.items()
    ]


def _require_one_subject_a_file(images: pd.DataFrame) -> None:
    if (pair := first_disagreement(images, "digest", "subject")) is not None:
        raise UserError(
            f"{' and '.join(pair['path'])} are the same file, but belong to "
            f"{' and '.join(pair['subject'])}. Remove the copy, or give --labels that agree."
        )


def _read_labels(
    root: Location, table: Location | None, paths: Sequence[str], others: Sequence[str], target: str
) -> LabelTable | None:
    """The user's table or BIDS's own. Naming a participants.tsv also brings its sessions."""
    inside = (path for path in others if path.endswith(PARTICIPANTS))
    named = next((p for p in inside if table and (root / p).resolve() == table.resolve()), "")
    labels, study = None, named.removesuffix(PARTICIPANTS)
    if named or not table:
        paths, others = ([p for p in some if p.startswith(study)] for some in (paths, others))
        labels = read_bids_tables(root, paths, others, target)
    if table and not labels:
        return read_label_table(table, target)
    if target and not labels:
        raise UserError(f"--target {target} needs a --labels table with that column.")
    return labels


def _table_of_images(subjects: Sequence[Subject]) -> pd.DataFrame:
    rows = [
        (
            *(scan.path, visit.label, subject.name, folders.split_of(scan.files[0]), digest),
            *(number if scan.slices > 1 else -1, visit.name, *visit.covariates),
        )
        for subject in subjects
        for visit in subject.visits
        for scan in visit.scans
        for number, digest in enumerate(scan.slice_digests)
    ]
    images = pd.DataFrame(rows, columns=["path", "label", "subject", "split", "digest", *_DETAILS])
    # Ordered by content, so that renaming files changes no result.
    images = images.astype({"age": float}).sort_values(["digest", "path"], ignore_index=True)
    return images if any(one.name for one in subjects) else images.drop(columns="subject")


def format_notes(scans: Sequence[StoredScan]) -> Iterator[str]:
    """Say what had to be assumed of these scans, in a sentence for each assumption."""
    paths = defaultdict(list)
    for scan in scans:
        if scan.note:
            paths[scan.note].append(scan.path)
    return (f"{name_some(names, 2)}: {note}." for note, names in paths.items())


def hash_table(images: pd.DataFrame) -> str:
    """Hash a table of images. Run folders store the hash, so it must not change by release."""
    text = images.drop(columns=_DETAILS).to_csv(index=False, lineterminator="\n")
    # An earlier release numbered such classes in another order, so its checkpoints do not fit.
    text += "controls first" * any(map(is_further_control, images["label"].unique()))
    return hashlib.sha256(text.encode()).hexdigest()


def first_disagreement(images: pd.DataFrame, within: str, about: str) -> pd.DataFrame | None:
    """Find two rows that agree in the column `within` and differ in the column `about`."""
    distinct = images.drop_duplicates([within, about])
    clashes = distinct[distinct.duplicated(within, keep=False)]
    return None if clashes.empty else clashes[clashes[within] == clashes[within].iloc[0]].head(2)

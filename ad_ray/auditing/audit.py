"""Audit a source: find its subjects, duplicates, augmented copies and shortcuts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ad_ray.auditing.cohort import describe_cohort, trace_flow
from ad_ray.auditing.copies import Traced, trace_copies
from ad_ray.auditing.inspection import (
    Inspection,
    find_repeats,
    inspect,
    own_split,
    require_separate_subjects,
    warnings,
)
from ad_ray.auditing.pixels import cached_pixels, decode_into_cache
from ad_ray.auditing.planes import require_one_plane
from ad_ray.auditing.prepared_pixels import prepare_into_cache
from ad_ray.auditing.quality import write_quality
from ad_ray.auditing.slice_reader import SliceReader
from ad_ray.data.classes import ordered
from ad_ray.data.identity.recovery import UnclearSubjectsError, recover_subjects
from ad_ray.data.identity.similarity import Likeness
from ad_ray.data.identity.tracing import TRACING
from ad_ray.data.labelling import LeftOut
from ad_ray.data.layouts import subject_key
from ad_ray.data.phantoms import MARKER
from ad_ray.data.source import COVARIATES, Source, first_disagreement
from ad_ray.data.tables.splits import Splits
from ad_ray.errors import UserError, name_some
from ad_ray.preprocessing.cache import Cache
from ad_ray.preprocessing.steps import THUMBNAIL
from ad_ray.progress.reporter import Reporter
from ad_ray.recipes.schema import Preprocessing
from ad_ray.report.quality import QualityRow
from ad_ray.storage import Location, write_csv, write_json

PIXEL_NAME = "person-"
PIECE = "may be part of another person"
AUDIT_FILES = ("manifest.csv", "audit.json", "left-out.csv", "duplicates.csv")
_MANIFEST_COLUMNS = ["path", "label", "subject", "split", "left_out"]


@dataclass(frozen=True)
class Scope:
    """How much of the audit a command needs, beyond the subjects."""

    also_cache: Sequence[Preprocessing] = ()
    inspects: bool = False
    copies_for: Sequence[Preprocessing] | None = None  # None leaves augmented copies untraced.
    splits: Splits | None = None
    needs_subjects: bool = True
    gpu: bool | None = None  # For the preparation chain. None uses one if there is one.


@dataclass(frozen=True)
class Audit:
    """What an audit found. `images` is the source's table, with `subject` and `left_out`."""

    images: pd.DataFrame
    copies: pd.DataFrame  # Traced to someone in `usable`.
    left_out: list[LeftOut]
    likeness: Likeness  # Of `images`.
    found: Inspection
    summary: dict[str, Any]
    slices: SliceReader
    quality: list[QualityRow]  # For each volume that went through the chain.

    @property
    def source(self) -> Source:
        """The source, without the scans that quality control refused."""
        return self.slices.source

    @cached_property
    def usable(self) -> pd.DataFrame:
        """The images that are not left out, in the order of every training tensor."""
        return self.images[self.images["left_out"] == ""].reset_index(drop=True)

    def write(self, folder: Location, command: str = "") -> None:
        """Write the AUDIT_FILES into `folder`, and the quality of any volumes that were prepared.

        Args:
            command: The command line that would repeat the result.
        """
        if self.quality:
            write_quality(folder, self.quality, "quality.html", command)
        rows = pd.concat([self.images, self.copies]).sort_values(["subject", "path", "slice"])
        rows["slice"] = rows["slice"].astype(object).mask(rows["slice"] < 0, "")
        rows = rows.astype(object).mask(rows.isna(), "")
        known = [
            key for key in ("slice", "visit", *COVARIATES, "copy_of") if (rows[key] != "").any()
        ]
        rows = rows[[*_MANIFEST_COLUMNS, *known]]
        write_csv(folder / "manifest.csv", rows.columns, rows.itertuples(index=False))
        write_json(folder / "audit.json", self.summary)
        write_csv(folder / "left-out.csv", LeftOut._fields, self.left_out)
        header = "path", "subject", "other_path", "other_subject", "similarity"
        write_csv(folder / "duplicates.csv", header, self._duplicates())

    def _duplicates(self) -> Iterator[tuple[object, ...]]:
        names = self.images[["path", "subject"]].to_numpy()
        for pairs in self.found.repeats:
            for one, other, similarity in zip(*pairs, strict=True):
                yield *names[one], *names[other], round(float(similarity), 4)


def audit_source(source: Source, cache: Cache, scope: Scope, reporter: Reporter) -> Audit:
    """Audit a source, and say what was found.

    Each scan is decoded once, both for the audit's thumbnails and for each of `scope.also_cache`.
    """
    traces = scope.copies_for is not None and not source.copies.empty
    settings = [THUMBNAIL, *scope.also_cache, *[TRACING] * traces]
    source, quality = prepare_into_cache(source, cache, settings, scope.gpu, reporter)
    decode_into_cache(source, cache, settings, reporter)
    likeness = Likeness(cached_pixels(source, cache, THUMBNAIL))
    require_one_plane(slices := SliceReader(source, cache), likeness.thumbnails)
    images, notes = source.images.assign(left_out=""), list(source.notes)
    method: dict[str, Any] = {"source": source.subjects_from}
    if "subject" not in images:
        try:
            method |= _add_subjects(images, likeness)
        except UnclearSubjectsError as error:
            if scope.needs_subjects:
                raise
            images["subject"], method, traces = "", {"source": None, "problem": str(error)}, False
    left_out = source.left_out + _leave_out_subjects_without_fold(source, images, scope.splits)
    unused = images[images["left_out"] != ""].drop_duplicates("path")
    reasons = zip(unused["path"], unused["left_out"], strict=True)
    left_out += [LeftOut("file", path, f"as it {reason}") for path, reason in reasons]

    found = inspect(source, images, likeness) if scope.inspects else find_repeats(images, likeness)
    if scope.needs_subjects:
        require_separate_subjects(images, found)

    traced = Traced.none(source)
    if traces:
        traced = trace_copies(source, images, cache, scope.copies_for or (), reporter)
    elif not source.copies.empty:
        notes.append(f"The {len(source.copies):,} augmented copies are not traced to people here.")
    left_out += traced.left_out
    usable = images[images["left_out"] == ""]
    summary = {
        "synthetic": (source.root / MARKER).exists(),
        "people_from": method,
        **_count(usable),
        "cohort": describe_cohort(source, usable),
        "flow": trace_flow(source, usable, left_out, quality),
        **({"matching_days": source.matching_days} if source.matching_days else {}),
        "copies": traced.summary,
        **_describe_volumes(source, cache, quality),
        **found.summary,
        "left_out": len(left_out),
        "notes": [
            *notes,
            *_describe(left_out),
            *(warnings(found.summary) if found.summary else ()),
        ],
    }
    _announce(summary, reporter)
    return Audit(images, traced.copies, left_out, likeness, found, summary, slices, quality)


def _add_subjects(images: pd.DataFrame, likeness: Likeness) -> dict[str, Any]:
    subjects = recover_subjects(likeness, pd.factorize(images["label"])[0])
    digits = max(3, len(str(subjects.subject.max())))
    images["subject"] = [f"{PIXEL_NAME}{number:0{digits}d}" for number in subjects.subject]
    if (pair := first_disagreement(images, "subject", "label")) is not None:
        raise UnclearSubjectsError(
            f"{' and '.join(pair['path'])} look like one person, but are in different classes"
        )
    images.loc[subjects.is_piece, "left_out"] = PIECE
    return {
        "neighbour_similarity": subjects.neighbour_similarity,
        "stranger_similarity": subjects.stranger_similarity,
        "threshold": subjects.threshold,
    }


def _leave_out_subjects_without_fold(
    source: Source, images: pd.DataFrame, splits: Splits | None
) -> list[LeftOut]:
    """Marks the images of subjects with no fold, and returns the rows with no images."""
    if not splits:
        return []
    keys = images["subject"].map(subject_key)
    if not (listed := keys.isin(list(splits.fold_of))).any():
        raise UserError(
            f"No subject in {splits.file} is among the data's people, who have names like "
            f"{images['subject'].iloc[0]}."
        )
    images.loc[~listed, "left_out"] = "is of a person with no fold"
    reason = f"having no scan, though in {splits.file.name}"
    dropped = {subject_key(one.name) for one in source.left_out if one.kind == "person"}
    absent = splits.fold_of.keys() - set(keys) - dropped
    return [LeftOut("row", name, reason) for name in sorted(absent)]


def _count(images: pd.DataFrame) -> dict[str, Any]:
    named = images["subject"].mask(images["subject"] == "")
    by_class = named.groupby(images["label"]).agg(people="nunique", images="size")
    training, held_out, folder = own_split(images)
    train, test = (set(named.iloc[rows].dropna()) for rows in (training, held_out))
    overlap = {"test_people": len(test), "also_in_train": len(test & train), "folder": folder}
    return {
        "images": len(images),
        "people": named.nunique(),
        "classes": by_class.loc[ordered(by_class.index)].to_dict("index"),
        "overlap": overlap if train and test else None,
    }


def _describe_volumes(
    source: Source, cache: Cache, quality: Sequence[QualityRow]
) -> dict[str, Any]:
    if not (used := sum(scan.slices > 1 for scan in source.scans.values())):
        return {}
    chain, refused = cache.chain and cache.chain.version, sum(bool(row.reason) for row in quality)
    return {"volumes": {"used": used, "refused": refused, "chain": chain}}


def _describe(left_out: Sequence[LeftOut]) -> Iterator[str]:
    groups = defaultdict(list)
    for one in left_out:
        groups[one.kind, one.reason].append(one.name)
    for (kind, reason), names in groups.items():
        unit = kind if len(names) == 1 else "people" if kind == "person" else f"{kind}s"
        listing = name_some(names) + " in left-out.csv" * (len(names) > 3)
        yield f"{len(names):,} {unit} left out, {reason}: {listing}."


def _announce(summary: dict[str, Any], reporter: Reporter) -> None:
    if origin := summary["people_from"]["source"]:
        reporter.say(f"Found {summary['people']:,} people, from the {origin}.")
    if (overlap := summary["overlap"]) and overlap["also_in_train"]:
        reporter.say(
            f"{overlap['also_in_train']:,} of the {overlap['test_people']:,} people in "
            f"{overlap['folder']}/ are also in train/, so a score on that split would mean little."
        )
    if copies := summary["copies"]:
        reporter.say(f"Traced {copies['traced']:,} of {copies['images']:,} augmented copies.")
    for note in summary["notes"]:
        reporter.say(note)

"""From files to a manifest with people in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ad_ray.data.cache import Cache, make_shards
from ad_ray.data.classes import ordered
from ad_ray.data.label_table import LEFT_OUT_COLUMN
from ad_ray.data.manifest import Source, first_disagreement, read_source
from ad_ray.data.people import UnclearPeopleError, recover_people
from ad_ray.data.phantoms import MARKER
from ad_ray.data.preprocess import THUMBNAIL, check_steps
from ad_ray.distributed.runtime import ray_session
from ad_ray.errors import UserError
from ad_ray.pipeline.reporter import Reporter
from ad_ray.pipeline.run_folder import RunFolder, open_run_folder
from ad_ray.recipes.loading import load_recipes
from ad_ray.recipes.schema import Preprocessing
from ad_ray.storage import Location, require_lasting, write_csv, write_json

_MANIFEST_COLUMNS = ["path", "label", "subject", "split", LEFT_OUT_COLUMN]


@dataclass(frozen=True)
class Places:
    """Where a job reads, writes and runs."""

    data: Location
    out: Location
    labels: Location | None = None
    cache: Location | None = None
    address: str | None = None
    weights: Path | None = None

    def read_source(self) -> Source:
        if self.labels and self.labels.resolve() == (self.out / "manifest.csv").resolve():
            raise UserError(f"--labels {self.labels} would be overwritten; copy it out of --out.")
        return read_source(self.data, self.labels)

    def open_cache(self) -> Cache:
        if self.cache:
            require_lasting("--cache", self.cache)
        # It holds the scans' pixels, so by default it stays with the run.
        return Cache((self.cache or self.out / "cache").absolute())


@dataclass(frozen=True)
class Audit:
    images: pd.DataFrame
    summary: dict[str, Any]

    @cached_property
    def usable(self) -> pd.DataFrame:
        return self.images[self.images[LEFT_OUT_COLUMN] == ""].reset_index(drop=True)

    def write(self, folder: RunFolder) -> None:
        rows = self.images.sort_values(["subject", "path"])[_MANIFEST_COLUMNS]
        write_csv(folder.path / "manifest.csv", rows.columns, rows.itertuples(index=False))
        write_json(folder.path / "audit.json", self.summary)


def run_audit(places: Places, recipes: Sequence[str], reporter: Reporter) -> None:
    settings = [recipe.preprocessing for recipe in load_recipes(recipes)]
    for one in settings:
        check_steps(one)
    source, cache = places.read_source(), places.open_cache()
    with open_run_folder(places.out) as folder:
        if folder.settings:
            raise UserError(f"{places.out} holds a training run; choose another --out.")
        with ray_session(places.address, folder.path / "logs") as cluster:
            from ad_ray.distributed.hiring import hire

            hire(cluster, 1, False, [source.root], reporter.say)
            audit = audit_source(source, cache, settings, reporter)
        audit.write(folder)
    reporter.say(f"Manifest: {places.out / 'manifest.csv'}")


def decode_into_cache(
    source: Source, cache: Cache, settings: Sequence[Preprocessing], reporter: Reporter
) -> None:
    from ad_ray.distributed.data import fill_cache

    with reporter.progress(f"Decoding {len(source.images):,} images") as advance:
        fill_cache(cache, make_shards(source), list(dict.fromkeys(settings)), advance)


def audit_source(
    source: Source, cache: Cache, also_cache: Sequence[Preprocessing], reporter: Reporter
) -> Audit:
    """Decodes every file once: for finding people, and for each of `also_cache`."""
    decode_into_cache(source, cache, [THUMBNAIL, *also_cache], reporter)
    images = source.images.assign(**{LEFT_OUT_COLUMN: ""})
    notes = list(source.notes)
    if "subject" in images:
        method: dict[str, Any] = {"source": "table"}
    else:
        thumbnails = cache.tensor(make_shards(source), THUMBNAIL, images["digest"])
        method = _add_people(images, thumbnails, notes)
    summary = {
        "synthetic": (source.root / MARKER).exists(),
        "people_from": method,
        **_count(images[images[LEFT_OUT_COLUMN] == ""]),
        "notes": notes,
    }
    reporter.say(f"Found {summary['people']:,} people, from the {method['source']}.")
    if overlap := summary["overlap"]:
        reporter.say(
            f"{overlap['also_in_train']:,} of the {overlap['test_people']:,} people in test/ "
            "are also in train/, so a score on that split would mean little."
        )
    for note in notes:
        reporter.say(note)
    return Audit(images, summary)


def _add_people(images: pd.DataFrame, thumbnails: np.ndarray, notes: list[str]) -> dict[str, Any]:
    people = recover_people(thumbnails, pd.factorize(images["label"])[0])
    digits = max(3, len(str(people.person.max())))
    images["subject"] = [f"person-{number:0{digits}d}" for number in people.person]
    if (pair := first_disagreement(images, "subject", "label")) is not None:
        raise UnclearPeopleError(
            f"{' and '.join(pair['path'])} look like one person, but are in different classes"
        )
    if people.is_piece.any():
        images.loc[people.is_piece, LEFT_OUT_COLUMN] = "may be part of another person"
        notes.append(
            f"{people.is_piece.sum():,} images may be stray parts of other people, so they are "
            "neither trained on nor scored. manifest.csv marks them; --labels would place them."
        )
    return {
        "source": "pixels",
        "neighbour_similarity": people.neighbour_similarity,
        "stranger_similarity": people.stranger_similarity,
        "threshold": people.threshold,
    }


def _count(images: pd.DataFrame) -> dict[str, Any]:
    by_class = images.groupby("label")["subject"].agg(people="nunique", images="size")
    train, test = (set(images["subject"][images["split"] == split]) for split in ("train", "test"))
    overlap = {"test_people": len(test), "also_in_train": len(test & train)}
    return {
        "images": len(images),
        "people": images["subject"].nunique(),
        "classes": by_class.loc[ordered(by_class.index)].to_dict("index"),
        "overlap": overlap if train and test else None,
    }

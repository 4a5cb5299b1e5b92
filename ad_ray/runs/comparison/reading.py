"""A finished run's answers, from the tables that every release has written."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ad_ray.auditing.audit import PIXEL_NAME
from ad_ray.errors import UserError
from ad_ray.evaluation.repeats import Answered
from ad_ray.recipes.schema import Protocol
from ad_ray.runs.outputs.files import REPEATS_FILE
from ad_ray.runs.outputs.finished import damaged, read_metrics, run_folder_of
from ad_ray.runs.outputs.held_out import LOGITS_FILE, HeldOut
from ad_ray.storage import Location, unguard_cell

_ROW_KEY = ["subject", "visit", "age", "label"]


@dataclass(frozen=True)
class ScoredRun:
    """A run's answers at the "subject" level."""

    name: str
    metrics: dict[str, Any]
    rows: pd.DataFrame  # `subject`, `label` and `age`.
    repeats: list[Answered]
    slices: pd.DataFrame  # `row` in `rows`; `path`; `visit` and `digest`, empty where unknown.

    @property
    def classes(self) -> list[str]:
        return self.metrics["classes"]

    @property
    def leaks(self) -> bool:
        """Whether its models trained on other slices of the subjects that they scored."""
        return self.metrics["protocol"] == Protocol.PAPER

    @property
    def has_generated_names(self) -> bool:
        """Whether its subjects were found from the pixels, so that their names identify nobody."""
        return bool(self.rows["subject"].str.fullmatch(rf"{PIXEL_NAME}\d{{3,}}").all())


def read_runs(paths: Sequence[Location]) -> list[ScoredRun]:
    """Read two or more runs, each named by its folder, or by its path if that is ambiguous."""
    folders = [run_folder_of(path) for path in paths]
    places = [str(folder.resolve()) for folder in folders]
    if len(set(places)) < max(len(places), 2):
        raise UserError("compare needs two or more runs, each given once.")
    names = [folder.resolve().name for folder in folders]
    return list(map(_read_run, folders, names if len(set(names)) == len(names) else places))


def _read_run(folder: Location, name: str) -> ScoredRun:
    metrics = read_metrics(folder)
    if metrics.get("shuffled"):
        raise UserError(f"{folder} is a control with shuffled diagnoses, which no run shares.")
    try:
        slices = _read_table(folder / "predictions.csv")
        if metrics["protocol"] == Protocol.PAPER:
            slices = slices[slices["path"] != ""]  # The others are synthetic.
            tables = [_pooled(slices, metrics["classes"])]
        elif "repeats" in metrics:
            tables = _read_repeats(folder)
        else:
            tables = [_read_table(folder / "subjects.csv")]
        rows, slices = tables[0], _with_details(_with_rows(slices, tables[0]), folder)
        age = slices.groupby("row")["age"].min().reindex(rows.index)
        answers = [_answered(table, metrics["classes"]) for table in tables]
        if not rows["label"].isin(metrics["classes"]).all():
            raise ValueError("The tables contradict metrics.json.")
    except (KeyError, ValueError, IndexError, FileNotFoundError) as error:
        raise damaged(f"A table in {folder}") from error
    return ScoredRun(name, metrics, rows[["subject", "label"]].assign(age=age), answers, slices)


def _read_table(path: Location) -> pd.DataFrame:
    table = pd.read_csv(io.BytesIO(path.read_bytes()), dtype=str, keep_default_na=False)
    return table.map(unguard_cell)


def _read_repeats(folder: Location) -> list[pd.DataFrame]:
    """A table for each repeat, with the same rows in the same order."""
    whole = _read_table(folder / REPEATS_FILE)
    key = list(whole.filter(_ROW_KEY).columns)
    tables = [own.sort_values(key, ignore_index=True) for _, own in whole.groupby("repeat")]
    if not all(table[key].equals(tables[0][key]) for table in tables):
        raise ValueError("The repeats have different rows.")
    return tables


def _answered(table: pd.DataFrame, classes: list[str]) -> Answered:
    probabilities = table[[f"p_{name}" for name in classes]].to_numpy(float)
    if not np.isfinite(probabilities).all():
        raise ValueError("A probability is missing.")
    if "answer" not in table:  # As in earlier releases.
        return Answered(probabilities, probabilities.argmax(axis=1))
    return Answered(probabilities, np.array([*map(classes.index, table["answer"])]))


def _pooled(slices: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    """A paper's protocol scores only slices, so each subject gets the mean of theirs."""
    probabilities = slices[[f"p_{name}" for name in classes]].astype(float)
    return probabilities.groupby([slices["subject"], slices["label"]]).mean().reset_index()


def _with_rows(slices: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Only a subject with several rows needs more than their name to find the row."""
    keys = rows.filter(_ROW_KEY).assign(row=rows.index)
    has_several = keys.duplicated("subject", keep=False)
    of_visits = slices.merge(keys[has_several], on=list(keys.columns.drop("row")))
    of_subjects = slices.merge(keys.loc[~has_several, ["subject", "row"]], on="subject")
    return pd.concat([of_visits, of_subjects])[["row", "path"]].drop_duplicates()


def _with_details(slices: pd.DataFrame, folder: Location) -> pd.DataFrame:
    """Add each file's visit and age from the manifest, and a digest of its content."""
    manifest = _read_table(folder / "manifest.csv").drop_duplicates("path").set_index("path")
    details = manifest.reindex(columns=["visit", "age"], fill_value="").assign(digest="")
    if (folder / LOGITS_FILE).is_file():
        details["digest"] = HeldOut.load(folder).table.groupby("path")["digest"].min()
    return slices.join(details.assign(age=pd.to_numeric(details["age"])), on="path")

"""The rows that several runs all scored, in classes that they all have."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from ad_ray.data.classes import relate_classes
from ad_ray.data.layouts import subject_key
from ad_ray.errors import UserError, name_some
from ad_ray.evaluation.repeats import Answered, Truth
from ad_ray.runs.comparison.reading import ScoredRun


@dataclass(frozen=True)
class PairedRuns:
    """Every run's answers for the same rows."""

    truth: Truth
    answers: list[list[Answered]]  # By run, and then by repeat.
    disagreeing: list[str]  # The subjects with a row that is left out, as its labels differ.
    share_scans: bool  # Whether any file is known to be in every run.
    pooling: list[str]  # The runs with one answer for visits that another run tells apart.


def pair_runs(runs: Sequence[ScoredRun]) -> PairedRuns:
    """Pair the runs' rows. Runs with no subjects or no classes in common are refused."""
    classes, file = _common_classes(runs), _file_column(runs)
    by_file = _join([run.slices[[file, "row"]] for run in runs], [file])
    if any(run.has_generated_names for run in runs):
        rows = by_file
    else:  # A visit's name may be only its number among those that its run used.
        rows = _join_by_name(runs, "visit" if by_file.empty else file)
    if rows.empty:
        raise UserError(
            f"{name_some([run.name for run in runs], 5)} have no scored person or visit in common, "
            "so nothing can be paired. To compare models on one cohort, evaluate each on it first."
        )
    merges = [_merge_into(classes, run.classes) for run in runs]
    own = [run.rows.iloc[rows[number]].reset_index(drop=True) for number, run in enumerate(runs)]
    labels = np.array(
        [
            merge[table["label"].map(run.classes.index)]
            for run, merge, table in zip(runs, merges, own, strict=True)
        ]
    )
    agree, names = (labels == labels[0]).all(axis=0), own[0]["subject"]
    if len(set(labels[0, agree])) < 2:
        raise UserError(
            f"The runs share {names.nunique():,} people, but those whose labels agree are not in "
            "two classes, so nothing can be scored."
        )
    age = pd.concat([table["age"] for table in own], axis=1).max(axis=1).to_numpy(float)
    truth = Truth(classes, labels[0, agree], pd.factorize(names[agree], sort=True)[0], age[agree])
    answers = []
    for number, (run, merge) in enumerate(zip(runs, merges, strict=True)):
        kept, adding = rows[number].to_numpy()[agree], np.eye(len(classes))[merge]
        answers.append([Answered(p[kept] @ adding, merge[said[kept]]) for p, said in run.repeats])
    pooling = [run.name for number, run in enumerate(runs) if not rows[number].is_unique]
    return PairedRuns(truth, answers, sorted(set(names[~agree])), not by_file.empty, pooling)


def _common_classes(runs: Sequence[ScoredRun]) -> list[str]:
    """Merge classes until no run's are coarser."""
    classes, before = runs[0].classes, None
    try:
        while set(classes) != before:
            before = set(classes)
            for run in runs:
                classes = relate_classes(run.classes, classes).classes
                classes = relate_classes(classes, run.classes).classes
    except UserError as error:
        each = "; ".join(f"{run.name} has {name_some(run.classes, 6)}" for run in runs)
        raise UserError(f"The runs' classes cannot be matched: {each}.") from error
    return classes


def _merge_into(common: list[str], classes: list[str]) -> np.ndarray:
    """For each of a run's classes, the number of the common class that it counts as."""
    relation = relate_classes(classes, common)
    return np.array([common.index(relation.classes[n]) for n in relation.of_answer.argmax(axis=1)])


def _file_column(runs: Sequence[ScoredRun]) -> str:
    """A digest survives renaming, but not every command stores one."""
    return "digest" if all((run.slices["digest"] != "").all() for run in runs) else "path"


def _join_by_name(runs: Sequence[ScoredRun], column: str) -> pd.DataFrame:
    """Pair subjects by their IDs. Those with several rows in any run are paired by `column` too."""
    tables = [
        run.slices.assign(subject=run.slices["row"].map(run.rows["subject"].map(subject_key)))
        for run in runs
    ]
    counts = pd.concat([table.groupby("subject")["row"].nunique() for table in tables])
    with_visits = counts.index[counts > 1]
    tables = [t.assign(on=t[column].where(t["subject"].isin(with_visits), "")) for t in tables]
    return _join([table[["subject", "on", "row"]] for table in tables], ["subject", "on"])


def _join(tables: Sequence[pd.DataFrame], on: list[str]) -> pd.DataFrame:
    """Return the rows that go together, with a column for each run, by its number."""
    numbered = [
        table.drop_duplicates(on).rename(columns={"row": number})
        for number, table in enumerate(tables)
    ]
    joined = reduce(lambda one, other: one.merge(other, on=on), numbered).drop(columns=on)
    return joined.drop_duplicates().sort_values(list(joined.columns), ignore_index=True)

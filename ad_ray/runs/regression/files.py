"""Write the tables of a regression, or of its evaluation."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ad_ray.data.target import Target
from ad_ray.evaluation.regression.scores import Estimates
from ad_ray.runs.outputs.files import TABLES
from ad_ray.storage import Location, write_csv


def write_estimates(
    out: Location, images: pd.DataFrame, target: Target, levels: Mapping[str, Estimates]
) -> None:
    """Write a CSV file for each level. `images` has a row for each slice, and perhaps its fold."""
    visit = target.visits(images)
    # A subject with several rows needs them told apart.
    names = ["path", "subject", "fold", *["visit", "age"] * (visit is not None)]
    slices = images.filter([*names, *["slice"] * bool((images["slice"] >= 0).any())])
    first = np.unique(images["subject"] if visit is None else visit, return_index=True)[1]
    tables = {"slice": slices, "subject": images.filter(names[1:]).iloc[first]}
    for level, rows in levels.items():
        table = tables[level].assign(
            value=rows.value,
            estimate=rows.estimate,
            low=rows.estimate - rows.half_width,
            high=rows.estimate + rows.half_width,
        )
        table = table.sort_values(list(tables[level].columns)).astype(object).fillna("")
        write_csv(out / TABLES[level], table.columns, table.itertuples(index=False))

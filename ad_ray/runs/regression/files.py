"""Write the tables and the report of a regression, or of its evaluation."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ad_ray.data.target import Target
from ad_ray.evaluation.regression.scores import Estimates
from ad_ray.report.page import Provenance
from ad_ray.report.publication.content import compose_publication
from ad_ray.report.regression import RegressionContent, regression_headline, render_regression
from ad_ray.runs.outputs.files import TABLES, save_report
from ad_ray.runs.outputs.publication import save_publication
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


def write_regression_report(
    out: Location, content: RegressionContent, provenance: Provenance
) -> str:
    """Write publication/, the figures and report.html, and return the headline."""
    metrics, headline = content.metrics, regression_headline(content.metrics)
    drafts = compose_publication(
        metrics, content.audit, content.recipes, provenance.versions, headline
    )
    save_report(out, render_regression(content, provenance, save_publication(out, drafts)))
    return headline

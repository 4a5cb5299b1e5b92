"""The headline and the page of a regression."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from ad_ray.evaluation.regression.scores import Estimates
from ad_ray.inference.regression import decimals_for
from ad_ray.recipes.schema import Recipe
from ad_ray.report.headlines import describe_scored, on_foreign_slices
from ad_ray.report.page import Provenance, Report, import_figures
from ad_ray.report.pictures import Example
from ad_ray.report.publication.content import Publication
from ad_ray.report.rendering import render


class RegressionContent(NamedTuple):
    """The results that a regression's report shows."""

    metrics: dict[str, Any]  # The content of metrics.json.
    audit: dict[str, Any]  # The content of audit.json.
    notes: list[str]
    recipes: Sequence[Recipe]
    visits: Estimates
    examples: dict[str, list[Example]]


def _decimals(metrics: dict[str, Any]) -> int:
    return decimals_for(metrics["subject"]["mae"]) + 1


def regression_headline(metrics: dict[str, Any]) -> str:
    """Sum a regression up in a few sentences, given the content of metrics.json."""
    scores, shown = metrics["subject"], f"{{:z.{_decimals(metrics)}f}}".format
    low, high = map(shown, scores["intervals"]["mae"])
    text = (
        f"On {describe_scored(metrics)}, the mean absolute error in {metrics['target']} is "
        f"{shown(scores['mae'])}, with a {metrics['intervals']['confidence']:.0%} interval of "
        f"{low}–{high}; R² is {scores['r2']:z.2f} and r is {scores['r']:z.2f}."
    )
    for key, name in (
        ("baseline", "Always answering the training mean"),
        ("age_alone", "Age alone"),
    ):
        if not (other := metrics[key]):
            continue
        # Both errors must agree: for a skewed score, even a constant can have a lower MAE.
        lows, highs = zip(*other["gain_intervals"].values(), strict=True)
        least, most = min(lows), max(highs)
        judgement = "better" if least > 0 else "worse" if most < 0 else "not shown to be better"
        where = " where the age is known" * (other["subject"]["count"] < scores["count"])
        text += f" {name} gives {shown(other['subject']['mae'])}{where}: the model is {judgement}."
    return text + on_foreign_slices(metrics)


def render_regression(
    content: RegressionContent, provenance: Provenance, publication: Publication
) -> Report:
    """Render the page of a regression or of its evaluation, and its figures."""
    metrics, visits, draw = content.metrics, content.visits, import_figures()
    from ad_ray.report.regression_figures import errors, scatter

    svg = partial(draw.as_svg, "Synthetic phantoms." * metrics["synthetic"])
    plotted = metrics["target"], visits.value, visits.estimate
    figures = {"scatter": svg(scatter, *plotted), "errors": svg(errors, *plotted)}
    page = render(
        "regression.html",
        verdict=regression_headline(metrics),
        metrics=metrics,
        decimals=_decimals(metrics),
        data=content.audit,
        notes=content.notes,
        recipes=[recipe.model_dump(mode="json") for recipe in content.recipes],
        figures=figures,
        examples=content.examples,
        provenance=provenance,
        publication=publication,
    )
    return Report(page, figures)

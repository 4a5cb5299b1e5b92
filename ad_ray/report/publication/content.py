"""The parts of a publication, as the report shows them and as their files hold them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ad_ray.recipes.schema import Recipe
from ad_ray.report.publication.methods import write_methods
from ad_ray.report.publication.tables import Step, Table, cohort_table, flow_steps
from ad_ray.report.publication.tripod import Item, fill_checklist


class Publication(NamedTuple):
    """A part is empty where the run cannot give it."""

    cohort: Table | None
    flow: list[Step]
    predictive_values: Sequence[dict[str, Any]]
    methods: str
    checklist: list[Item]
    kept: Sequence[str] = ()  # Files that the user has changed, and that were not written again.

    @property
    def files(self) -> dict[str, Table | str]:
        """The content of each file, by its name."""
        values = self.predictive_values
        tables = {
            "cohort.csv": self.cohort or Table([], []),
            "flow.csv": Table([*Step._fields], [*map(list, self.flow)]),
            "predictive-values.csv": Table(
                [*values[0]] if values else [], [[*row.values()] for row in values]
            ),
            "tripod-ai.csv": Table([*Item._fields], [*map(list, self.checklist)]),
        }
        filled = {name: table for name, table in tables.items() if table.rows}
        return {**filled, "methods.txt": f"{self.methods}\n"}


def compose_publication(
    metrics: dict[str, Any],
    audit: dict[str, Any],
    recipes: Sequence[Recipe],
    versions: dict[str, str],
    headline: str,
    predictive_values: Sequence[dict[str, Any]] = (),
) -> Publication:
    """Put a publication's parts together, given the content of metrics.json and audit.json."""
    methods = write_methods(metrics, audit, recipes, versions)
    return Publication(
        cohort_table(metrics, audit),
        flow_steps(metrics, audit),
        predictive_values,
        methods.paragraph,
        fill_checklist(metrics, audit, methods, headline),
    )

"""Write a result's report, and its figures as files."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from ad_ray.data.manifest import Source, fingerprint
from ad_ray.evaluation.ensemble import Ensemble
from ad_ray.evaluation.summary import Scored
from ad_ray.recipes.schema import Recipe
from ad_ray.report.page import render_report
from ad_ray.report.pictures import Illustrations
from ad_ray.runs.outputs.exhibits import worst_mistakes
from ad_ray.runs.run_folder import versions
from ad_ray.storage import Location, write_bytes

if TYPE_CHECKING:  # It imports PyTorch, which `ensemble` does without.
    from ad_ray.runs.outputs.gallery import Gallery


@dataclass(frozen=True)
class Presentation:
    """What only the report needs. An ensemble of finished runs has no scans to show."""

    command: str
    source: Source | None = None
    illustrations: Illustrations = field(default_factory=Illustrations)
    gallery: "Gallery | None" = None

    def with_galleries(self, reported: Scored, ensemble: Ensemble | None) -> "Presentation":
        """They wait for the ensemble's weights, which say whose evidence counts."""
        galleries = self.gallery.draw(reported, ensemble) if self.gallery else {}
        return replace(self, illustrations=self.illustrations._replace(galleries=galleries))

    def write(
        self,
        out: Location,
        metrics: dict[str, Any],
        audit: dict[str, Any],
        notes: list[str],
        recipes: list[Recipe],
        table: pd.DataFrame,
        scored: Scored,
    ) -> None:
        shown, rerun = (
            self.illustrations,
            {"command": self.command, "versions": versions(), "data": ""},
        )
        if self.source:
            mistakes = worst_mistakes(self.source, table, scored)
            shown = shown._replace(exhibits={**shown.exhibits, "mistakes": mistakes})
            rerun["data"] = fingerprint(self.source.images)
        report = render_report(metrics, audit, notes, recipes, scored, shown, rerun)
        for name, figure in report.figures.items():
            write_bytes(out / "figures" / f"{name}.svg", figure.encode())
        write_bytes(out / "report.html", report.page.encode())

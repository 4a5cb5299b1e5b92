"""The report's evidence maps: held-out subjects and slices, by the fold that scored them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from ad_ray.evaluation.ensemble import Ensemble
from ad_ray.evaluation.summary import Scored
from ad_ray.inference.evidence import Explainer, contrast_for, explain
from ad_ray.inference.torch_member import restore_network
from ad_ray.preprocessing.steps import preprocess
from ad_ray.recipes.schema import Recipe
from ad_ray.report.pictures import Picture
from ad_ray.runs.outputs.collect import Results
from ad_ray.runs.plan import Plan
from ad_ray.runs.workshop import Workshop

_PICTURES = 8
_TITLES = {"subject": "Whole people, over one of their slices", "slice": "Single slices"}


@dataclass(frozen=True)
class Gallery:
    plan: Plan
    workshop: Workshop
    table: pd.DataFrame  # The held-out rows.
    results: Results
    typical: Mapping[Recipe, bytes | None]

    def draw(self, reported: Scored, ensemble: Ensemble | None) -> dict[str, list[Picture]]:
        """Subjects are drawn at random from each class."""
        classes, real = reported.classes, self.table[self.table["path"] != ""]
        subjects = real.sample(frac=1, random_state=0).drop_duplicates("subject")
        chosen = subjects.groupby("label").head(max(1, _PICTURES // len(classes)))
        chosen = chosen.sort_values("label", key=lambda labels: labels.map(classes.index))
        galleries = {}
        for level in ensemble.answers if ensemble else ["slice"]:
            fitted = ensemble.answers[level].of_everyone if ensemble else None
            weights = {
                list(self.results)[m]: w
                for m, w in (fitted.carrying_weight if fitted else {0: 1}).items()
            }
            if pictures := list(self._pictures(chosen, reported, level, weights)):
                galleries[_TITLES[level]] = pictures
        return galleries

    def _pictures(
        self, chosen: pd.DataFrame, reported: Scored, level: str, weights: dict[Recipe, float]
    ) -> Iterator[Picture]:
        classes, source = reported.classes, self.workshop.source
        probabilities, said = reported.at(level)[2], reported.said(level)
        for row, image in zip(chosen.itertuples(), source.read_slices(chosen), strict=True):
            number, seen = row.Index, [image]
            if level == "subject":
                number = reported.subject[row.Index]
                seen = source.read_slices(self.table[reported.subject == number])
            slices = [
                {r.preprocessing: preprocess(one, r.preprocessing) for r in weights} for one in seen
            ]
            members = [(self._explainer(recipe, row.fold), w) for recipe, w in weights.items()]
            answer = classes[said[number]]
            for png in explain(members, slices, [image], contrast_for(answer, classes)):
                yield Picture(png, row.label, answer, probabilities[number, said[number]])

    def _explainer(self, recipe: Recipe, fold: str | int) -> Explainer:
        weights = self.results[recipe][self.plan.cohort.fold_number(fold)].weights
        network = restore_network(recipe, len(self.plan.cohort.classes), weights)
        return Explainer(recipe, [network], self.typical[recipe])

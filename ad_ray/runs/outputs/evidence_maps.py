"""A report's evidence maps, each from the models of the fold that held its subject out."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from ad_ray.auditing.slice_reader import SliceReader
from ad_ray.data.folds import Cohort
from ad_ray.inference.evidence import Explainer, contrast_for, explain
from ad_ray.inference.torch_member import restore_network
from ad_ray.preprocessing.steps import preprocess
from ad_ray.recipes.schema import Recipe
from ad_ray.report.pictures import EvidenceMap
from ad_ray.runs.outputs.scoring import RunScores
from ad_ray.training.checkpoints import FoldResult

_MAPS_A_LEVEL = 8
_TITLES = {"subject": "Whole people, over one of their slices", "slice": "Single slices"}


@dataclass(frozen=True)
class FoldModels:
    """One member's trained folds."""

    recipe: Recipe
    folds: list[FoldResult]
    typical_maps: bytes | None

    def explainer(self, fold: int, classes: int) -> Explainer:
        """Restore one fold's network, ready to explain its answers."""
        network = restore_network(self.recipe, classes, self.folds[fold].weights)
        line = self.folds[fold].age_line
        return Explainer(self.recipe, [network], self.typical_maps, [line] if line else [])


def draw_evidence_maps(
    reader: SliceReader,
    cohort: Cohort,
    table: pd.DataFrame,
    members: Sequence[FoldModels],
    scores: RunScores,
) -> dict[str, list[EvidenceMap]]:
    """Explain the answers for a few random subjects of each class. Returns the maps by heading.

    Args:
        table: The held-out rows, one for each slice of `scores.reported`.
    """
    chosen, maps = _choose_slices(table, cohort.classes), {}
    chosen = chosen[chosen["path"].map(reader.may_show).astype(bool)]
    for level in scores.ensemble.answers if scores.ensemble else ["slice"]:
        if drawn := _draw(reader, cohort, table, chosen, members, scores, level):
            maps[_TITLES[level]] = drawn
    return maps


def _choose_slices(table: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    real = table[table["path"] != ""]
    subjects = real.sample(frac=1, random_state=0).drop_duplicates("subject")
    chosen = subjects.groupby("label").head(max(1, _MAPS_A_LEVEL // len(classes)))
    return chosen.sort_values("label", key=lambda labels: labels.map(classes.index))


def _member_weights(scores: RunScores, level: str, age: float | None) -> dict[int, float]:
    """The members whose evidence counts in an answer at this level."""
    ensemble = scores.unadjusted if scores.unadjusted and age is None else scores.ensemble
    calibration = ensemble.answers[level].calibration if ensemble else None
    return calibration.carrying_weight if calibration else {0: 1}


def _draw(
    reader: SliceReader,
    cohort: Cohort,
    table: pd.DataFrame,
    chosen: pd.DataFrame,
    members: Sequence[FoldModels],
    scores: RunScores,
    level: str,
) -> list[EvidenceMap]:
    reported = scores.reported
    classes, visit, maps = reported.classes, reported.visit, []
    probabilities, predicted = reported.at(level).probabilities, reported.predicted(level)
    for row, image in zip(chosen.itertuples(), reader.read(chosen), strict=True):
        number, seen = row.Index, [image]
        if level == "subject":
            number = visit[row.Index]
            seen = reader.read(table[visit == number])
        age = row.age if scores.unadjusted and pd.notna(row.age) else None
        weights = _member_weights(scores, level, age)
        settings = [members[member].recipe.preprocessing for member in weights]
        slices = [{steps: preprocess(one, steps) for steps in settings} for one in seen]
        fold = cohort.fold_number(row.fold)
        explainers = [(members[n].explainer(fold, len(classes)), w) for n, w in weights.items()]
        answer, probability = classes[predicted[number]], probabilities[number, predicted[number]]
        for png in explain(explainers, slices, [image], contrast_for(answer, classes), age):
            maps.append(EvidenceMap(png, row.label, answer, probability))
    return maps

"""A report's evidence maps, each from the models of the fold that held its subject out."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from ad_ray.auditing.slice_reader import SliceReader
from ad_ray.data.folds import Cohort
from ad_ray.evaluation.summary import Predictions
from ad_ray.inference.evidence import Explainer, contrast_for, explain
from ad_ray.inference.torch_member import restore_network
from ad_ray.preprocessing.steps import preprocess
from ad_ray.recipes.schema import Recipe
from ad_ray.report.pictures import EvidenceMap
from ad_ray.runs.outputs.scoring import RunScores
from ad_ray.training.checkpoints import Weights

_MAPS_A_LEVEL = 8
_TITLES = {"subject": "Whole people, over one of their slices", "slice": "Single slices"}


@dataclass(frozen=True)
class FoldModels:
    """One member's weights, for each fold."""

    recipe: Recipe
    weights: list[Weights]
    typical_maps: bytes | None

    def explainer(self, fold: int, classes: int) -> Explainer:
        """Restore one fold's network, ready to explain its answers."""
        network = restore_network(self.recipe, classes, self.weights[fold])
        return Explainer(self.recipe, [network], self.typical_maps)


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
    for level, weights in _member_weights(scores).items():
        weighted = [(members[index], weight) for index, weight in weights.items()]
        if drawn := _draw(reader, cohort, table, chosen, weighted, scores.reported, level):
            maps[_TITLES[level]] = drawn
    return maps


def _choose_slices(table: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    real = table[table["path"] != ""]
    subjects = real.sample(frac=1, random_state=0).drop_duplicates("subject")
    chosen = subjects.groupby("label").head(max(1, _MAPS_A_LEVEL // len(classes)))
    return chosen.sort_values("label", key=lambda labels: labels.map(classes.index))


def _member_weights(scores: RunScores) -> dict[str, dict[int, float]]:
    """For each level, the members whose evidence counts."""
    if not scores.ensemble:
        return {"slice": {0: 1}}
    fitted = {level: answers.calibration for level, answers in scores.ensemble.answers.items()}
    return {level: one.carrying_weight for level, one in fitted.items() if one}


def _draw(
    reader: SliceReader,
    cohort: Cohort,
    table: pd.DataFrame,
    chosen: pd.DataFrame,
    members: Sequence[tuple[FoldModels, float]],
    reported: Predictions,
    level: str,
) -> list[EvidenceMap]:
    classes, visit, maps = reported.classes, reported.visit, []
    settings = [member.recipe.preprocessing for member, _ in members]
    probabilities, predicted = reported.at(level).probabilities, reported.predicted(level)
    for row, image in zip(chosen.itertuples(), reader.read(chosen), strict=True):
        number, seen = row.Index, [image]
        if level == "subject":
            number = visit[row.Index]
            seen = reader.read(table[visit == number])
        slices = [{steps: preprocess(one, steps) for steps in settings} for one in seen]
        fold = cohort.fold_number(row.fold)
        explainers = [(member.explainer(fold, len(classes)), weight) for member, weight in members]
        answer, probability = classes[predicted[number]], probabilities[number, predicted[number]]
        for png in explain(explainers, slices, [image], contrast_for(answer, classes)):
            maps.append(EvidenceMap(png, row.label, answer, probability))
    return maps

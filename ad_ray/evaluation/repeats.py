"""A model's main scores, averaged over the repeats of its cross-validation.

Each resample of the subjects is scored in every repeat, and those scores are averaged. So a
repeat removes some of the folds' noise, but never counts as more subjects.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ad_ray.data.classes import control_class
from ad_ray.evaluation.beside_age import age_matched_auc, has_enough_pairs
from ad_ray.evaluation.intervals import Bootstrap
from ad_ray.evaluation.subgroups import AGED_60_OR_MORE, is_aged
from ad_ray.evaluation.summary import Predictions, Rows

_FEWEST_OLDER = 5  # Of the controls and of the patients. Fewer give no useful interval.


class Answered(NamedTuple):
    """One repeat's answers at the "subject" level."""

    probabilities: np.ndarray  # (rows, classes)
    predicted: np.ndarray


class Truth(NamedTuple):
    """What is known of each row that was answered."""

    classes: list[str]
    label: np.ndarray
    subject: np.ndarray
    age: np.ndarray  # NaN where it is unknown.


def main_scores(truth: Truth, answered: Answered, seed: int) -> Bootstrap:
    """Return the few scores that models are compared by. Which they are depends only on `truth`."""
    classes, label, subject, age = truth

    def score(rows: np.ndarray | slice) -> Bootstrap:
        probabilities, predicted = (values[rows] for values in answered)
        return Bootstrap.of(classes, label[rows], subject[rows], probabilities, seed, predicted)

    everyone = score(slice(None))
    sources = {key: (everyone, key) for key in ("auc", "balanced_accuracy", "accuracy")}
    if (control := control_class(classes)) is not None and control in label:
        sources["sensitivity"] = everyone, f"specificity_{classes[control]}"
        sources["specificity"] = everyone, f"recall_{classes[control]}"
        older = is_aged(age, AGED_60_OR_MORE)
        sides = older & (label == control), older & (label != control)
        if min(len(set(subject[side])) for side in sides) >= _FEWEST_OLDER:
            sources["auc_60_or_more"] = score(older), "auc"
    rows = Rows(label, subject, answered.probabilities)
    if has_enough_pairs(classes, rows, age) and (
        matched := age_matched_auc(classes, rows, age, seed)
    ):
        sources["auc_age_matched"] = matched, "auc"
    names = sorted(sources, key=lambda name: not name.startswith("auc"))
    return Bootstrap(
        {name: sources[name][0].scores[sources[name][1]] for name in names},
        {name: sources[name][0].resamples[sources[name][1]] for name in names},
    )


def mean_of(repeats: Sequence[Bootstrap]) -> Bootstrap:
    """Average repeats that were scored on the same rows, with the same seed."""
    keys = repeats[0].scores
    return Bootstrap(
        {key: float(np.mean([one.scores[key] for one in repeats])) for key in keys},
        {key: np.mean([one.resamples[key] for one in repeats], axis=0) for key in keys},
    )


def repeat_metrics(
    repeats: Sequence[Predictions], table: pd.DataFrame, seed: int
) -> dict[str, Any]:
    """Return `repeats` as metrics.json has it, or an empty dictionary for a single repeat.

    Args:
        table: Has the `age` of each slice.
    """
    if len(repeats) < 2:
        return {}
    label, subject, _ = (first := repeats[0]).at("subject")
    truth = Truth(first.classes, label, subject, table["age"].to_numpy(float)[first.first_slices])
    each = [
        main_scores(
            truth, Answered(one.at("subject").probabilities, one.predicted("subject")), seed
        )
        for one in repeats
    ]
    mean, scores = mean_of(each), {}
    for key, interval in mean.intervals().items():
        values = [one.scores[key] for one in each]
        spread = float(np.std(values, ddof=1))
        scores[key] = {"mean": mean.scores[key], "interval": interval, "sd": spread, "each": values}
    return {"repeats": {"count": len(repeats), "scores": scores}}

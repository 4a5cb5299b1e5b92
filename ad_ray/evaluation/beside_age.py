"""How much of a score is age: the model beside age alone, and its false alarms by age."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ad_ray.data.classes import control_class
from ad_ray.evaluation.age_matching import WITHIN_YEARS, MatchedPairs, has_partner
from ad_ray.evaluation.intervals import Bootstrap, resample_weights
from ad_ray.evaluation.metrics import auc_classes
from ad_ray.evaluation.shares import Share
from ad_ray.evaluation.subgroups import AGE_BANDS, AGED_60_OR_MORE, EVERYONE, UNDER_70, is_aged
from ad_ray.evaluation.summary import Predictions, Rows

MATCHED = "matched"
_FEWEST_A_SIDE = 5  # Subjects, for an interval. Resampling fewer finds too little noise in them.


def with_age_metrics(
    metrics: dict[str, Any],
    predictions: Predictions,
    table: pd.DataFrame,
    seed: int,
    unadjusted: Predictions | None = None,
) -> dict[str, Any]:
    """Return `metrics` with `age` and `subject.auc_age_matched`, if any ages are known.

    Args:
        table: The covariates, with a row for each slice of `predictions`.
        unadjusted: The same rows as answered without the adjustment for age, if there is one.
    """
    if "subject" not in metrics:
        return metrics
    age = predictions.per_visit(table[["age"]])["age"].to_numpy(float)
    if np.isnan(age).all():
        return metrics
    models = {"model": predictions, **({"unadjusted": unadjusted} if unadjusted else {})}
    aucs = _compare(models, age, seed)
    scores, matched = dict(metrics["subject"]), aucs.get(MATCHED, {}).get("model", {})
    scores["auc_age_matched"] = matched.get("auc")
    if matched.get("interval"):
        scores["intervals"] = {**scores["intervals"], "auc_age_matched": matched["interval"]}
    described = {"within_years": WITHIN_YEARS, "unknown": int(np.isnan(age).sum()), "auc": aucs}
    return {**metrics, "subject": scores, "age": {**described, **_flagged(models, age)}}


def age_matched_auc(classes: list[str], rows: Rows, age: np.ndarray, seed: int) -> Bootstrap | None:
    """Return the age-matched AUC as the score "auc", or None if there is no pair.

    A resample with no pair is dropped. That depends on no score, so gains stay paired.

    Args:
        age: For each row. NaN where it is unknown.
    """
    known = ~np.isnan(age)
    label, subject, scores, age = (values[known] for values in (*rows, age))
    pairs = [
        MatchedPairs(label == side, age, scores[:, side])
        for side in _sides(classes, rows.label)
        if has_partner(label == side, age).any()
    ]
    if not pairs:
        return None

    def auc(weights: np.ndarray) -> np.ndarray:
        return np.mean([one.auc(weights) for one in pairs], axis=0)

    plain = auc(np.ones((len(age), 1), np.int32)).item()
    drawn = np.concatenate(list(map(auc, resample_weights(label, subject, seed))))
    return Bootstrap({"auc": round(plain, 12)}, {"auc": drawn[~np.isnan(drawn)]})


def has_enough_pairs(classes: list[str], rows: Rows, age: np.ndarray) -> bool:
    """Tell whether enough subjects are in a pair for `age_matched_auc` to have an interval."""
    return _has_enough(classes, rows, _in_pairs(classes, rows.label, age))


def _sides(classes: list[str], label: np.ndarray) -> list[int]:
    """The classes whose AUCs against the rest are averaged, as for `auc`."""
    return [one for one in auc_classes(classes) if one in label] or np.unique(label).tolist()


def _in_pairs(classes: list[str], label: np.ndarray, age: np.ndarray) -> np.ndarray:
    known, found = ~np.isnan(age), np.zeros(len(age), bool)
    for side in _sides(classes, label):
        found[known] |= has_partner(label[known] == side, age[known])
    return found


def _has_enough(classes: list[str], rows: Rows, chosen: np.ndarray) -> bool:
    return any(
        min(len(set(rows.subject[chosen & own])) for own in (is_side, ~is_side)) >= _FEWEST_A_SIDE
        for is_side in (rows.label == side for side in _sides(classes, rows.label))
    )


def _compare(models: Mapping[str, Predictions], age: np.ndarray, seed: int) -> dict[str, Any]:
    """Every AUC is over rows whose age is known, so that its gain over age alone is paired."""
    classes, by_name = models["model"].classes, {k: v.at("subject") for k, v in models.items()}
    label, subject, _ = own = by_name["model"]
    by_name["age_alone"] = Rows(label, subject, _age_as_scores(len(classes), label, age))
    ranges = {name: is_aged(age, name) for name in (AGED_60_OR_MORE, EVERYONE)}
    found = {}
    for name, chosen in {MATCHED: _in_pairs(classes, label, age), **ranges}.items():
        if len(present := set(label[chosen])) < 2 or present.isdisjoint(_sides(classes, label)):
            continue
        drawn = {
            key: age_matched_auc(classes, rows, age, seed)
            if name == MATCHED
            else Bootstrap.of(
                classes, label[chosen], subject[chosen], rows.probabilities[chosen], seed
            )
            for key, rows in by_name.items()
        }
        counts = {"count": int(chosen.sum()), "people": len(set(subject[chosen]))}
        found[name] = counts | _describe(drawn, _has_enough(classes, own, chosen))
    return found


def _age_as_scores(classes: int, label: np.ndarray, age: np.ndarray) -> np.ndarray:
    """A column for each class: age, or its negative if the class ranks as the younger."""
    rank = pd.Series(age).rank()
    is_older = rank.groupby(label).mean().reindex(range(classes)) > rank.mean()
    return np.outer(age, np.where(is_older, 1, -1))


def _describe(drawn: Mapping[str, Any], has_interval: bool) -> dict[str, Any]:
    found = {}
    for name, one in drawn.items():
        interval = one.intervals()["auc"] if has_interval else None
        found[name] = {"auc": one.scores["auc"], "interval": interval}
        if name != "model":
            gain, interval = drawn["model"].gain_over(one, "auc")
            found[name] |= {"gain": gain, "gain_interval": interval if has_interval else None}
    return found


def _flagged(models: Mapping[str, Predictions], age: np.ndarray) -> dict[str, Any]:
    """The shares of controls and of patients who are not answered as controls, by age."""
    if (control := control_class(models["model"].classes)) is None:
        return {}
    label, subject, _ = models["model"].at("subject")
    is_flagged = {name: one.predicted("subject") != control for name, one in models.items()}
    bands = {name: is_aged(age, name) for name in (*AGE_BANDS, UNDER_70, EVERYONE)}

    def describe(rows: np.ndarray) -> dict[str, Any]:
        found: dict[str, Any] = {"count": int(rows.sum())}
        for name, flags in is_flagged.items():
            share = Share.of(flags[rows], subject[rows])
            flagged = int(flags[rows].sum())
            found[name] = {"flagged": flagged, "share": share.value, "interval": share.interval}
        return found

    return {
        key: {name: describe(own & rows) for name, rows in bands.items() if (own & rows).any()}
        for key, own in (("false_alarms", label == control), ("sensitivity", label != control))
    }

"""Whether something other than the brain, taken alone, tells the classes apart.

Every function takes a row for each subject.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import hypergeom, mannwhitneyu
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import DecisionTreeClassifier

from ad_ray.data.folds import assign_folds

_FOLDS = 5
_FEWEST_A_CLASS = 5
_LEAVES = 6
_LEAST_AUC, _MOST_CHANCE = 0.65, 0.001
_LEAST_UNMATCHED_SHARE = 0.1

# From training rows, whether each is in the class, and new rows, to the new rows' chance of it.
_Guess = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _by_tree(known: np.ndarray, inside: np.ndarray, new: np.ndarray) -> np.ndarray:
    tree = DecisionTreeClassifier(
        max_leaf_nodes=_LEAVES,
        min_weight_fraction_leaf=0.1,
        class_weight="balanced",
        random_state=0,
    )
    return tree.fit(known, inside).predict_proba(new)[:, 1]


def _by_category(known: np.ndarray, inside: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A small tree could not single out the dozens of sites that a cohort may have."""
    encoder = TargetEncoder(target_type="binary", smooth=1).fit(known, inside)
    return encoder.transform(new)[:, 0] - inside.mean()


def try_shortcut(
    values: pd.DataFrame, label: pd.Series, guess: _Guess = _by_tree
) -> dict[str, Any] | None:
    """Cross-validate a guess of each class from `values`, such as age or file size.

    Returns:
        The class that it finds best, with its `auc` and `is_shortcut`; or None if fewer than two
        classes have enough rows with known values.
    """
    known = values.notna().all(axis=1).to_numpy()
    features, (labels, classes) = values.to_numpy()[known], pd.factorize(label[known], sort=True)
    large = np.flatnonzero(np.bincount(labels) >= _FEWEST_A_CLASS)
    if len(large) < 2:
        return None
    fold, results = assign_folds(labels, _FOLDS, seed=0), []
    for index in large[int(len(classes) == 2) :]:
        inside, risk = labels == index, np.empty(len(labels))
        for held in (fold == number for number in range(_FOLDS)):
            risk[held] = guess(features[~held], inside[~held], features[held])
        test = mannwhitneyu(risk[inside].round(9), risk[~inside].round(9), alternative="greater")
        auc = float(test.statistic / inside.sum() / (~inside).sum())
        is_shortcut = bool(auc >= _LEAST_AUC and test.pvalue < _MOST_CHANCE)
        results.append({"class": classes[index], "auc": auc, "is_shortcut": is_shortcut})
    return max(results, key=lambda result: (result["is_shortcut"], result["auc"]))


def try_age(age: pd.Series, label: pd.Series) -> dict[str, Any] | None:
    """As `try_shortcut`, with the `medians` of that class and of the rest, and any `unmatched`."""
    if not (found := try_shortcut(age.to_frame(), label)):
        return None
    age, label = age.dropna(), label[age.notna()]
    inside = label == found["class"]
    medians = [float(age[inside].median()), float(age[~inside].median())]
    return {**found, "medians": medians, "unmatched": _unmatched(age, label)}


def _unmatched(age: pd.Series, label: pd.Series) -> dict[str, Any] | None:
    """The most subjects of one class beyond all others' ages, if that is hardly chance."""
    found = []
    for name, size in label.value_counts().sort_index().items():
        own, others = age[label == name], age[label != name]
        for side, beyond in (("younger", own < others.min()), ("older", own > others.max())):
            count = int(beyond.sum())
            chance = hypergeom.pmf(count, len(age), size, count)
            if count >= _LEAST_UNMATCHED_SHARE * size and chance < _MOST_CHANCE:
                found.append({"class": name, "side": side, "count": count, "of": int(size)})
    return max(found, key=lambda one: one["count"], default=None)


def try_category(values: pd.Series, label: pd.Series) -> dict[str, Any] | None:
    """As `try_shortcut` for text such as a site, where "" is unknown. One value alone gives None.

    It adds the `value` that most favours that class, and its `shares` there and in the rest.
    """
    values, label = values[values != ""], label[values != ""]
    if values.nunique() < 2 or not (found := try_shortcut(values.to_frame(), label, _by_category)):
        return None
    shares = pd.crosstab(values, label == found["class"], normalize="columns")
    value = (shares[True] - shares[False]).idxmax()
    return {**found, "value": value, "shares": shares.loc[value].iloc[::-1].tolist()}

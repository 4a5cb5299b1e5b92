"""Whether something other than the brain, taken alone, tells the classes apart."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu
from sklearn.tree import DecisionTreeClassifier

from ad_ray.data.folds import assign_folds

_FOLDS = 5
_FEWEST_A_CLASS = 5
_LEAVES = 6
_LEAST_AUC, _MOST_CHANCE = 0.65, 0.001


def try_shortcut(values: pd.DataFrame, label: pd.Series) -> dict[str, Any] | None:
    """Cross-validate a small tree that guesses each class from `values`, such as age or file size.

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
    tree = DecisionTreeClassifier(
        max_leaf_nodes=_LEAVES,
        min_weight_fraction_leaf=0.1,
        class_weight="balanced",
        random_state=0,
    )
    for index in large[int(len(classes) == 2) :]:
        inside, risk = labels == index, np.empty(len(labels))
        for held in (fold == number for number in range(_FOLDS)):
            risk[held] = tree.fit(features[~held], inside[~held]).predict_proba(features[held])[
                :, 1
            ]
        test = mannwhitneyu(risk[inside].round(9), risk[~inside].round(9), alternative="greater")
        auc = float(test.statistic / inside.sum() / (~inside).sum())
        is_shortcut = bool(auc >= _LEAST_AUC and test.pvalue < _MOST_CHANCE)
        results.append({"class": classes[index], "auc": auc, "is_shortcut": is_shortcut})
    return max(results, key=lambda result: (result["is_shortcut"], result["auc"]))

"""What the logistic method fits when the target is a number: ridge regression."""

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch import Tensor

from ad_ray.recipes.schema import LogisticRecipe

# The logistic loss curves a quarter as much as squared error, so this shrinks about as it does.
_PENALTY = 4


def fit_ridge(
    recipe: LogisticRecipe,
    features: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
) -> dict[str, Tensor]:
    """Return the state of a linear layer with one output, which takes the raw features.

    Args:
        features: (rows, features), after subtracting `centre` and dividing by `scale`.
        values: (rows,), the target.
        weights: (rows,), how much each row counts.
    """
    model = Ridge(alpha=_PENALTY / recipe.inverse_regularization).fit(features, values, weights)
    weight = model.coef_[None] / scale
    bias = model.intercept_ - weight @ centre
    return {"weight": torch.as_tensor(weight), "bias": torch.as_tensor(bias)}

"""Fit a linear head to the mean of each training person's fixed features."""

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from ad_ray.data.split import Split
from ad_ray.recipes.schema import LogisticRecipe
from ad_ray.training.checkpoints import History

_ABSENT_CLASS_LOGIT = -30.0


def fit_logistic(
    recipe: LogisticRecipe, head: nn.Module, features: Tensor, split: Split
) -> History:
    assert isinstance(head, nn.Linear)
    rows, person = split.training, split.person[split.training]
    means = pd.DataFrame(features[rows].cpu().numpy()).groupby(person).mean().to_numpy(np.float64)
    labels = pd.Series(split.label[rows]).groupby(person).first().to_numpy()
    centre = means.mean(axis=0)
    scale = np.linalg.norm(means - centre, axis=1).mean() or 1
    model = LogisticRegression(C=recipe.inverse_regularization, max_iter=1000)
    model.fit((means - centre) / scale, labels)

    # Centring and scaling are folded into the head. With two classes scikit-learn gives
    # one row, for the second; the first stays at zero.
    weight = np.zeros(head.weight.shape)
    bias = np.full(len(weight), _ABSENT_CLASS_LOGIT)
    bias[model.classes_] = 0
    fitted = model.classes_[-len(model.coef_) :]
    weight[fitted] = model.coef_ / scale
    bias[fitted] = model.intercept_ - weight[fitted] @ centre
    head.load_state_dict({"weight": torch.as_tensor(weight), "bias": torch.as_tensor(bias)})
    return History(steps=int(model.n_iter_.max()))

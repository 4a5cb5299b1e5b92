"""Fit a linear head to the mean of each training subject's fixed features."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from ad_ray.data.split import Split
from ad_ray.models.tissue import count_tissue_features
from ad_ray.recipes.schema import LogisticRecipe
from ad_ray.training.checkpoints import History

_ABSENT_CLASS_LOGIT = -30.0


class Copies(NamedTuple):
    """For each row, the features of its altered copy, and the kind of that alteration."""

    features: Tensor
    kind: np.ndarray


def fit_logistic(
    recipe: LogisticRecipe, head: nn.Module, features: Tensor, split: Split, copies: Copies | None
) -> History:
    assert isinstance(head, nn.Linear)
    rows, subject = split.training, split.subject[split.training]
    own = pd.DataFrame(features[rows].cpu().numpy())
    means = own.groupby(subject).mean().astype(np.float64)
    centre = means.to_numpy().mean(axis=0)
    size = recipe.preprocessing
    scale = _scales(means.to_numpy() - centre, count_tissue_features(size.height, size.width))
    if copies:
        # A kind covers only some of a subject's slices. Their mean change, added to the subject's
        # mean, stands for altering them all.
        changes, kind = copies.features[rows].cpu().numpy() - own, copies.kind[split.origin[rows]]
        change = changes.groupby([subject, kind]).mean().droplevel(1)
        means = pd.concat([means, means.loc[change.index] + change])
    labels = pd.Series(split.label[rows]).groupby(subject).first()[means.index]
    share = 1 / means.index.value_counts()[means.index]  # Each subject counts once.
    model = LogisticRegression(C=recipe.inverse_regularization, tol=1e-8, max_iter=1000)
    model.fit((means.to_numpy() - centre) / scale, labels.to_numpy(), share.to_numpy())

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


def _scales(centred: np.ndarray, tissue: int) -> np.ndarray:
    """Divisors that give rows a length of about 1, half of it from textures if there are any."""
    scale, blocks = np.ones(centred.shape[1]), [slice(tissue)]
    if tissue < len(scale):
        # Unlike the maps' cells, a network's channels have no common unit.
        spread = centred[:, tissue:].std(axis=0)
        scale[tissue:] = spread + (0.1 * spread.mean() or 1)
        blocks.append(slice(tissue, None))
    for block in blocks:
        length = np.linalg.norm(centred[:, block] / scale[block], axis=1).mean()
        scale[block] *= np.sqrt(len(blocks)) * (length or 1)
    return scale

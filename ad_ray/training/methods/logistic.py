"""The logistic method: fit a linear head to the mean of each training visit's features."""

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from ad_ray.errors import UserError
from ad_ray.models.tissue import count_tissue_features
from ad_ray.recipes.schema import LogisticRecipe
from ad_ray.training.checkpoints import History
from ad_ray.training.dataset import Dataset
from ad_ray.training.fit_context import FitContext
from ad_ray.training.methods import Method, register_method
from ad_ray.training.ridge import fit_ridge
from ad_ray.training.subject_shares import subject_shares

_ABSENT_CLASS_LOGIT = -30.0


@register_method("logistic")
class LogisticMethod(Method[LogisticRecipe]):
    """Fits scikit-learn's logistic regression, and copies its coefficients into the head."""

    def check(self) -> None:
        if self.recipe.network != "tissue-linear" or self.recipe.paper.split == "originals":
            raise UserError(
                f"Recipe {self.recipe.name}: method 'logistic' needs network 'tissue-linear', "
                "and original images to fit on."
            )

    def fit(self, network: nn.Module, dataset: Dataset, context: FitContext) -> History:
        rows, size = dataset.split.training, self.recipe.preprocessing
        visit = dataset.split.visit[rows]
        features = pd.DataFrame(dataset.inputs[rows].cpu().numpy())
        means = features.groupby(visit).mean().astype(np.float64)
        centre = means.to_numpy().mean(axis=0)
        scale = _scales(means.to_numpy() - centre, count_tissue_features(size.height, size.width))
        if dataset.altered:
            # Each kind of alteration covers only some of a visit's slices. Their mean change,
            # added to the visit's mean, stands for altering them all.
            changes = dataset.altered.features[rows].cpu().numpy() - features
            kind = dataset.altered.kind[dataset.split.origin[rows]]
            change = changes.groupby([visit, kind]).mean().droplevel(1)
            means = pd.concat([means, means.loc[change.index] + change])
        targets, subject = (
            pd.Series(values[rows]).groupby(visit).first()[means.index].to_numpy()
            for values in (dataset.targets, dataset.split.subject)
        )
        scaled, share = (means.to_numpy() - centre) / scale, subject_shares(subject)
        if dataset.classes == 1:
            network.load_state_dict(fit_ridge(self.recipe, scaled, targets, share, centre, scale))
            return History()
        model = LogisticRegression(C=self.recipe.inverse_regularization, tol=1e-8, max_iter=1000)
        model.fit(scaled, targets, share)
        network.load_state_dict(_head_weights(model, centre, scale, dataset.classes))
        return History(steps=int(model.n_iter_.max()))

    def seconds_per_row(self, network: nn.Module, batch: Tensor, classes: int, rows: int) -> float:
        """Count nothing: the regression sees a few rows for each subject, not every slice."""
        return 0


def _head_weights(
    model: LogisticRegression, centre: np.ndarray, scale: np.ndarray, classes: int
) -> dict[str, Tensor]:
    """Return the state of a linear layer that centres and scales, and then applies `model`."""
    weight = np.zeros((classes, len(centre)))
    bias = np.full(classes, _ABSENT_CLASS_LOGIT)
    bias[model.classes_] = 0
    # With two classes scikit-learn gives one row, for the second; the first stays at zero.
    fitted = model.classes_[-len(model.coef_) :]
    weight[fitted] = model.coef_ / scale
    bias[fitted] = model.intercept_ - weight[fitted] @ centre
    return {"weight": torch.as_tensor(weight), "bias": torch.as_tensor(bias)}


def _scales(centred: np.ndarray, tissue: int) -> np.ndarray:
    """Return a divisor for each feature, such that the rows get a length of about 1.

    Args:
        centred: (subjects, features).
        tissue: How many of the features are cells of tissue maps. Any that follow are a
            backbone's textures, and the two groups then count equally.
    """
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

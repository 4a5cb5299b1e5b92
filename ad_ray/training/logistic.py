"""Fit a linear head to the mean of each training person's fixed features."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from ad_ray.data.folds import Cohort
from ad_ray.models.registry import apply_in_batches, build_network
from ad_ray.models.tissue import TissueLinear
from ad_ray.recipes.schema import LogisticRecipe
from ad_ray.training.checkpoints import History

_ABSENT_CLASS_LOGIT = -30.0


class LogisticFitter:
    """Features depend on their own image only, so all folds share one pass over the data."""

    def __init__(self, recipe: LogisticRecipe, images: Tensor, cohort: Cohort) -> None:
        network = build_network(recipe, len(cohort.classes)).to(images.device)
        assert isinstance(network, TissueLinear)
        self.recipe, self.cohort, self.network = recipe, cohort, network
        rows = torch.as_tensor(np.argsort(cohort.person, kind="stable"), device=images.device)
        by_person = rows.split(np.bincount(cohort.person).tolist())
        means = [apply_in_batches(network.features, images, own).mean(dim=0) for own in by_person]
        self.person_features = torch.stack(means).cpu().numpy().astype(np.float64)

    def fit(self, fold: int) -> tuple[TissueLinear, History]:
        people = self.cohort.training_people(fold)
        centre = self.person_features[people].mean(axis=0)
        centred = self.person_features[people] - centre
        scale = np.linalg.norm(centred, axis=1).mean() or 1
        model = LogisticRegression(C=self.recipe.inverse_regularization, max_iter=1000)
        model.fit(centred / scale, self.cohort.person_label[people])

        # Centring and scaling are folded into the head. With two classes scikit-learn gives
        # one row, for the second; the first stays at zero.
        weight = np.zeros(self.network.head.weight.shape)
        bias = np.full(len(weight), _ABSENT_CLASS_LOGIT)
        bias[model.classes_] = 0
        fitted = model.classes_[-len(model.coef_) :]
        weight[fitted] = model.coef_ / scale
        bias[fitted] = model.intercept_ - weight[fitted] @ centre
        head = {"weight": torch.as_tensor(weight), "bias": torch.as_tensor(bias)}
        self.network.head.load_state_dict(head)
        return self.network, History(steps=int(model.n_iter_.max()))

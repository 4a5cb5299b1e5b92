"""The imbalance strategies. One changes the rows, how they are drawn, or the loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ad_ray.training import samplers
from ad_ray.training.losses import Losses

Loss = Callable[[Tensor, Tensor], Tensor]


def _shuffle(rows: np.ndarray, label: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(rows)


def _draw_evenly(rows: np.ndarray, label: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    chance = 1 / np.bincount(label)[label]
    return rng.choice(rows, len(rows), p=chance / chance.sum())


@dataclass(frozen=True)
class Strategy:
    resample: Callable[[samplers.Pool], samplers.Resampled] = samplers.keep
    draw_epoch: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray] = _shuffle
    loss: Callable[[Losses, Tensor, Tensor], Tensor] = Losses.plain

    def loss_for(self, training_labels: Tensor, classes: int, sigmoid: bool = False) -> Loss:
        counts = torch.bincount(training_labels, minlength=classes)
        return partial(self.loss, Losses(counts / len(training_labels), sigmoid))


STRATEGIES = {
    "none": Strategy(),
    "class-weights": Strategy(loss=Losses.class_weighted),
    "opposite-frequency": Strategy(loss=Losses.opposite_frequency),
    "focal": Strategy(loss=Losses.focal),
    "logit-adjustment": Strategy(loss=Losses.logit_adjusted),
    "balanced-sampler": Strategy(draw_epoch=_draw_evenly),
    "random-over": Strategy(samplers.random_over),
    "random-under": Strategy(samplers.random_under),
    "smote": Strategy(samplers.smote),
    "borderline-smote": Strategy(samplers.borderline_smote),
    "adasyn": Strategy(samplers.adasyn),
    "minority-augmentation": Strategy(samplers.augment_minorities),
}

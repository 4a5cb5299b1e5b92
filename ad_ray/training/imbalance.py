"""The imbalance strategies. Each changes the training rows, how they are drawn, or the loss."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ad_ray.errors import UserError
from ad_ray.recipes.schema import Recipe
from ad_ray.training import samplers
from ad_ray.training.losses import Loss
from ad_ray.training.losses.class_weights import ClassWeighted
from ad_ray.training.losses.focal import Focal
from ad_ray.training.losses.logit_adjustment import LogitAdjusted
from ad_ray.training.losses.opposite_frequency import OppositeFrequency


def _shuffle(rows: np.ndarray, label: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(rows)


def _draw_evenly(rows: np.ndarray, label: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    chance = 1 / np.bincount(label)[label]
    return rng.choice(rows, len(rows), p=chance / chance.sum())


@dataclass(frozen=True)
class Strategy:
    """One way to correct for classes of unequal size. The defaults correct nothing.

    Attributes:
        resample: Adds or drops training rows, once, before training.
        class_size: Given the number of rows in each class, the size that `resample` brings
            every class to.
        draw_epoch: Given the training rows and their labels, the rows of one epoch, in order.
        loss: The loss that the strategy needs. With None, the recipe may choose any.
    """

    resample: Callable[[samplers.Pool], samplers.ResampledRows] = samplers.keep
    class_size: Callable[[np.ndarray], int] = max
    draw_epoch: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray] = _shuffle
    loss: type[Loss] | None = None

    @property
    def resamples(self) -> bool:
        """Whether it adds or drops training rows."""
        return self.resample is not samplers.keep

    def count_rows(self, class_counts: np.ndarray) -> int:
        """Count the rows that resampling would leave, without the minutes that it can take.

        For ADASYN, which rounds each image's share, the count is approximate.

        Args:
            class_counts: (classes,), the number of rows in each class before resampling.
        """
        if not self.resamples:
            return int(class_counts.sum())
        return int(self.class_size(class_counts)) * len(class_counts)


STRATEGIES = {
    "none": Strategy(),
    "class-weights": Strategy(loss=ClassWeighted),
    "opposite-frequency": Strategy(loss=OppositeFrequency),
    "focal": Strategy(loss=Focal),
    "logit-adjustment": Strategy(loss=LogitAdjusted),
    "balanced-sampler": Strategy(draw_epoch=_draw_evenly),
    "random-over": Strategy(samplers.random_over),
    "random-under": Strategy(samplers.random_under, class_size=min),
    "smote": Strategy(samplers.smote),
    "borderline-smote": Strategy(samplers.borderline_smote),
    "adasyn": Strategy(samplers.adasyn),
    "minority-augmentation": Strategy(samplers.augment_minorities),
}


def strategy_of(recipe: Recipe) -> Strategy:
    """Return the strategy that the recipe names, or raise `UserError` if there is none."""
    if recipe.imbalance not in STRATEGIES:
        raise UserError(
            f"Recipe {recipe.name}: there is no imbalance strategy '{recipe.imbalance}'. "
            f"The strategies are {', '.join(STRATEGIES)}."
        )
    return STRATEGIES[recipe.imbalance]

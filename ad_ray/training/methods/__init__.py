"""The training methods, one a file. A recipe selects one with its `method` key."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ad_ray.recipes.registry import Registry
from ad_ray.recipes.schema import Recipe
from ad_ray.training.checkpoints import History
from ad_ray.training.dataset import Dataset
from ad_ray.training.fit_context import FitContext


class Method[R: Recipe](ABC):
    """A way to fit a network's weights, with the settings of one recipe."""

    def __init__(self, recipe: R) -> None:
        self.recipe = recipe

    @abstractmethod
    def check(self) -> None:
        """Raise `UserError` if the recipe has settings that this method cannot train with."""

    @abstractmethod
    def fit(self, network: nn.Module, dataset: Dataset, context: FitContext) -> History:
        """Fit `network` in place. Every worker calls this, and must end with the same weights.

        Args:
            network: Takes `dataset.inputs`, so it is only the head where those are features.
        """

    @abstractmethod
    def seconds_per_row(self, network: nn.Module, batch: Tensor, classes: int, rows: int) -> float:
        """Estimate the time that one training row adds to a whole `fit`. It may change `network`.

        Args:
            network: As for `fit`.
            batch: `batch_size` rows of random inputs, on the network's device.
            classes: The number of classes.
            rows: About how many rows the dataset has.
        """

    @property
    def batch_size(self) -> int:
        """The number of rows that `seconds_per_row` needs."""
        return 32


_METHODS: Registry[str, type[Method[Any]]] = Registry(__name__)


def register_method[M: Method[Any]](name: str) -> Callable[[type[M]], type[M]]:
    """Make the decorated class train the recipes that have `method = name`."""

    def register(method: type[M]) -> type[M]:
        _METHODS.add(name, method)
        return method

    return register


def method_of(recipe: Recipe) -> Method[Any]:
    """Return the method that trains this recipe."""
    return _METHODS[recipe.method](recipe)

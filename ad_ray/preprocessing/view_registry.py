"""The views, by name. A view turns a volume into the images that a network sees of it.

To add one, put a file in `views/` with a function under `@register_view`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ad_ray.errors import UserError
from ad_ray.preprocessing.volumes import PreparedVolume
from ad_ray.recipes.registry import Registry

Cut = Callable[[PreparedVolume], np.ndarray]


@dataclass(frozen=True)
class View:
    """A registered view. `register_view` describes the fields."""

    name: str
    cut: Cut
    shape: tuple[int, int]
    takes_single_slices: bool


_VIEWS: Registry[str, View] = Registry("ad_ray.preprocessing.views")


def register_view(
    name: str, shape: tuple[int, int], takes_single_slices: bool = False
) -> Callable[[Cut], Cut]:
    """Register the decorated function as a view.

    The function gets a `PreparedVolume`, and returns uint8 (SLICES_A_VOLUME, *shape) or raises
    BadImageError. Each image then goes through the recipe's steps, and is resized to its size.
    The cache knows a view only by its name, so raise PIXELS_VERSION when a view's pixels change.

    Args:
        name: What a recipe's `view` calls it.
        shape: The height and width of its images, from which the endpoint reserves memory.
        takes_single_slices: Whether a scan of one slice is accepted. A picture is then used as it
            is. The function gets a volume that is one voxel thick, and returns one image of any
            size.
    """

    def register(cut: Cut) -> Cut:
        _VIEWS.add(name, View(name, cut, shape, takes_single_slices))
        return cut

    return register


def get_view(name: str) -> View:
    """Return the view with this name, or refuse it and list the views that exist."""
    if name not in _VIEWS:
        raise UserError(f"There is no view '{name}'. The views are: {', '.join(sorted(_VIEWS))}.")
    return _VIEWS[name]

"""The recipes that a sweep may try."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ad_ray.errors import UserError
from ad_ray.recipes.loading import load_recipes, overridden_keys, with_changes
from ad_ray.recipes.schema import Recipe
from ad_ray.recipes.search_space import RECIPE_KEY, Point, SearchSpace, parse_search_space
from ad_ray.storage import Location
from ad_ray.training.imbalance import STRATEGIES


@dataclass(frozen=True)
class RecipeSpace:
    """A search space, and the recipes whose keys it varies. The first is the baseline's."""

    values: SearchSpace
    names: list[str]  # Of the recipes, as the user gave them: a name may be a file's.
    recipes: list[Recipe]

    @classmethod
    def load(
        cls, file: Location | None, names: Sequence[str], overrides: Sequence[str]
    ) -> "RecipeSpace":
        """Read a TOML search space. Without a file, the space is every imbalance strategy."""
        values = SearchSpace(space={"imbalance": list(STRATEGIES)})
        if file:
            values = parse_search_space(str(file), file.read_bytes())
        fixed = overridden_keys(overrides)
        if varied := fixed & {"imbalance", *values.space}:
            raise UserError(f"The sweep sets {min(varied)} itself; give its values in --space.")
        if "validation_share" in {*fixed, *values.space}:
            raise UserError("A sweep validates on its ranking people; leave out validation_share.")
        others = [str(value) for key, value in values.extremes() if key == RECIPE_KEY]
        names = list(dict.fromkeys([*names, *others]))
        return cls(values, names, load_recipes(names, overrides))

    def with_recipes(self, recipes: list[Recipe]) -> "RecipeSpace":
        """Return the same space over other versions of its recipes."""
        return replace(self, recipes=recipes)

    def settings(self) -> dict[str, Any]:
        """Return its part of run.json."""
        return {"search": self.values.model_dump(mode="json")}

    def recipe_at(self, point: Point) -> Recipe:
        """Return the recipe for a point. Keys that its recipe does not have are ignored."""
        recipe = self.recipes[self.names.index(point.get(RECIPE_KEY, self.names[0]))]
        return with_changes(recipe, {k: v for k, v in point.items() if recipe.has_key(k)})

    def extremes(self) -> list[Recipe]:
        """Return a recipe for each listed value and each end of a range, to be checked early."""
        tried = list(self.recipes)
        for key, value in self.values.extremes():
            owners = [recipe for recipe in self.recipes if recipe.has_key(key)]
            if not owners and key != RECIPE_KEY:
                raise UserError(
                    f"The sweep varies {key}, which is no key of {' or '.join(self.names)}. "
                    "Choose another --recipe or --space."
                )
            tried += [with_changes(recipe, {key: value}) for recipe in owners]
        return list(dict.fromkeys(tried))

"""Every unfinished fold of every recipe, in one call, so that start-up is paid once."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ad_ray.data.folds import Cohort
from ad_ray.recipes.schema import GradientRecipe, Recipe
from ad_ray.training.checkpoints import FoldFiles, FoldResult
from ad_ray.training.logistic import LogisticFitter
from ad_ray.training.loop import logits_for, train_network
from ad_ray.training.team import Team


@dataclass(frozen=True)
class Plan:
    recipes: list[Recipe]
    cohort: Cohort
    checkpoints: Path

    def files(self, recipe: Recipe) -> list[FoldFiles]:
        return [FoldFiles(self.checkpoints / recipe.name, f) for f in range(self.cohort.folds)]

    def unfinished(self, recipe: Recipe) -> list[FoldFiles]:
        return [files for files in self.files(recipe) if not files.result.exists()]


def cross_validate(
    plan: Plan,
    tensors: Mapping[str, np.ndarray],
    device: torch.device,
    on_progress: Callable[[str, int, float], None],
) -> None:
    """`tensors` is by recipe name. `on_progress` gets a recipe, a fold and its share done."""
    team = Team.current()
    torch.backends.cudnn.benchmark = True
    # Listed before any work: later, one worker could see a result that another has not yet.
    work = [(recipe, plan.unfinished(recipe)) for recipe in plan.recipes]
    team.add_up(torch.zeros(1, device=device)).item()

    for recipe, folds in work:
        if not folds:
            continue
        with warnings.catch_warnings(action="ignore"):  # Read-only shared memory; we never write.
            images = torch.from_numpy(tensors[recipe.name]).to(device)
        fitter = None
        for files in folds:
            report = partial(on_progress, recipe.name, files.fold)
            report(0)
            if isinstance(recipe, GradientRecipe):
                network, history = train_network(recipe, images, plan.cohort, files, team, report)
            else:
                fitter = fitter or LogisticFitter(recipe, images, plan.cohort)
                network, history = fitter.fit(files.fold)
            logits = logits_for(network, images, plan.cohort.held_out(files.fold), team)
            if team.leads:
                files.save_result(FoldResult(network.state_dict(), logits, history))
            report(1)

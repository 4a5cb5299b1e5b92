"""Every unfinished fold of every job, in one call, so that start-up is paid once."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from ad_ray.data.split import Split
from ad_ray.models.layers import PatchMask
from ad_ray.models.pretrained import Arrays
from ad_ray.models.registry import apply_in_batches, build_network, fixed_features_key
from ad_ray.recipes.schema import GradientRecipe, Recipe
from ad_ray.storage import Location
from ad_ray.training.alterations import alter_by_kind, kinds_of
from ad_ray.training.checkpoints import FoldFiles, FoldResult
from ad_ray.training.device_dataset import DeviceDataset
from ad_ray.training.feature_selection import select_features
from ad_ray.training.logistic import Copies, fit_logistic
from ad_ray.training.loop import logits_for, seed_torch, train_network
from ad_ray.training.process_group import ProcessGroup

# Gets a job's position, a fold, its stage ("inputs" or "training"), and that stage's share done.
OnProgress = Callable[[int, int, str, float], None]


@dataclass(frozen=True)
class Job:
    """Some folds of one recipe. `pretrained` has the weights of its backbones, if any."""

    recipe: Recipe
    classes: int
    seed: int
    images: np.ndarray
    splits: Mapping[int, Split]
    checkpoints: Location
    pretrained: Mapping[str, Arrays] = field(default_factory=dict)
    covariates: pd.DataFrame | None = None  # Such as age; a row for each original in `images`.


class FoldTrainer:
    """Trains folds on a device, and keeps their inputs there for the next job."""

    def __init__(
        self, device: torch.device, threads: int | None = None, gpu_share: float = 1
    ) -> None:
        if threads:
            threadpool_limits(threads)
            torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False  # Scores must be those that serving would give.
        self._device, self._process_group, self._gpu_share = (
            device,
            ProcessGroup.current(),
            gpu_share,
        )
        self._dataset: DeviceDataset | None = None
        self._altered: DeviceDataset | None = None
        self._images: np.ndarray | None = None
        self._features: Hashable = None

    def train(self, job: Job, fold: int, on_progress: Callable[[str, float], None]) -> None:
        features = fixed_features_key(job.recipe)
        # Neighbouring jobs with the same images and frozen backbone share its one pass.
        if job.images is not self._images or features != self._features:
            self._images, self._features = job.images, features
            self._dataset = self._altered = None
        seed_torch(job.seed, fold)  # The same start on every worker.
        network = build_network(job.recipe, job.classes, job.pretrained).to(self._device)
        encode = network.get_submodule("features") if features else None
        hold = partial(
            DeviceDataset, job.images, self._device, self._process_group, gpu_share=self._gpu_share
        )
        self._dataset = self._dataset or hold(encode)
        synthetic = job.splits[fold].synthetic
        inputs = self._dataset.with_synthetic(synthetic, partial(on_progress, "inputs"))
        altered = None
        if encode and job.recipe.altered_copies:
            self._altered = self._altered or hold(lambda batch: encode(alter_by_kind(batch)))
            altered = self._altered.with_synthetic(synthetic, partial(on_progress, "inputs"))
        on_training = partial(on_progress, "training")
        _train_fold(job, fold, network, inputs, altered, self._process_group, on_training)


def cross_validate(
    jobs: Sequence[Job], device: torch.device, on_progress: OnProgress, threads: int | None = None
) -> None:
    trainer = FoldTrainer(device, threads)
    for position, job in enumerate(jobs):
        for fold in job.splits:
            trainer.train(job, fold, partial(on_progress, position, fold))


def _train_fold(
    job: Job,
    fold: int,
    network: nn.Module,
    inputs: Tensor,
    altered: Tensor | None,
    process_group: ProcessGroup,
    on_progress: Callable[[float], None],
) -> None:
    """Where `inputs` are fixed features, `altered` may hold those of each row's altered copy."""
    recipe, split, files = job.recipe, job.splits[fold], FoldFiles(job.checkpoints, fold)
    learner = network.get_submodule("head") if fixed_features_key(recipe) else network
    on_progress(0)
    if isinstance(recipe, GradientRecipe):
        for mask in learner.children():
            if isinstance(mask, PatchMask):
                _fit_mask(mask, inputs, split, process_group)
        rows = inputs if altered is None else torch.cat([inputs, altered])
        history = train_network(
            recipe, learner, rows, split, job.classes, job.seed, files, process_group, on_progress
        )
        process_group.require_same_weights(learner)
    else:
        copies = None if altered is None else Copies(altered, _kinds(job.images))
        history = fit_logistic(recipe, learner, inputs, split, copies)
    logits, validation = (
        logits_for(learner, inputs, r, process_group) for r in (split.test, split.validation)
    )
    if process_group.leads:
        files.save_result(FoldResult(network.state_dict(), logits, history, validation))
    on_progress(1)


def _kinds(images: np.ndarray) -> np.ndarray:
    blocks = np.array_split(images, len(images) // 1024 + 1)
    return torch.cat([kinds_of(torch.tensor(block)) for block in blocks]).numpy()


def _fit_mask(mask: PatchMask, images: Tensor, split: Split, process_group: ProcessGroup) -> None:
    rows = torch.as_tensor(split.training)
    means = apply_in_batches(mask.patch_means, images, rows).cpu().numpy()
    kept = torch.as_tensor(
        select_features(means, split.label[split.training]) * process_group.leads
    )
    mask.kept.copy_(process_group.add_up(kept.to(mask.kept)).view_as(mask.kept))

"""Train every unfinished fold of every job in one call, so that the workers start only once."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits
from torch import nn

from ad_ray.data.split import Split
from ad_ray.models.pretrained import Arrays
from ad_ray.models.registry import build_network, fixed_features_key
from ad_ray.recipes.schema import Recipe
from ad_ray.storage import Location
from ad_ray.training.age_sample import AgeSample
from ad_ray.training.alterations import alter_by_kind, kinds_of
from ad_ray.training.checkpoints import FoldFiles, FoldResult
from ad_ray.training.dataset import AlteredCopies, Dataset, covariates_of_rows
from ad_ray.training.device_dataset import DeviceDataset
from ad_ray.training.fit_context import FitContext
from ad_ray.training.loop import predict_logits, seed_torch
from ad_ray.training.methods import method_of
from ad_ray.training.process_group import ProcessGroup

# Gets a job's position, a fold, its stage ("inputs" or "training"), and that stage's share done.
OnProgress = Callable[[int, int, str, float], None]


@dataclass(frozen=True)
class Job:
    """Some folds of one recipe, with all that a worker needs to train them.

    Attributes:
        images: (real rows, height, width) uint8: the originals, then any augmented copies.
        splits: The split of each fold to train, by the fold's number.
        checkpoints: The folder for the folds' checkpoints and results.
        pretrained: The weights of the recipe's backbones, by their timm names.
        covariates: A column for each covariate, with a row for each original in `images`.
        age_samples: By fold, the controls to whose own logits a line in age is fitted, if any.
    """

    recipe: Recipe
    classes: int
    seed: int
    images: np.ndarray
    splits: Mapping[int, Split]
    checkpoints: Location
    pretrained: Mapping[str, Arrays] = field(default_factory=dict)
    covariates: pd.DataFrame | None = None
    age_samples: Mapping[int, AgeSample] = field(default_factory=dict)


class FoldTrainer:
    """Trains folds on a device, and keeps their inputs there for the next fold or job.

    Args:
        threads: The most CPU threads that this process may use from now on.
        gpu_share: This trainer's share of the GPU's memory, under 1 where trials share a GPU.
    """

    def __init__(
        self, device: torch.device, threads: int | None = None, gpu_share: float = 1
    ) -> None:
        if threads:
            threadpool_limits(threads)
            torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False  # Scores must be those that serving would give.
        self._device, self._gpu_share = device, gpu_share
        self._process_group = ProcessGroup.current()
        self._images: np.ndarray | None = None
        self._features_key: Hashable = None
        self._inputs: DeviceDataset | None = None
        self._altered: tuple[DeviceDataset, np.ndarray] | None = None  # With each image's kind.

    def train(self, job: Job, fold: int, on_progress: Callable[[str, float], None]) -> None:
        """Fit one fold with the recipe's method, and save its weights and held-out logits.

        Args:
            on_progress: Gets the stage, "inputs" or "training", and that stage's share done.
        """
        method, features_key = method_of(job.recipe), fixed_features_key(job.recipe)
        # Neighbouring jobs with the same images and fixed features compute those features once.
        if job.images is not self._images or features_key != self._features_key:
            self._images, self._features_key = job.images, features_key
            self._inputs = self._altered = None
        seed_torch(job.seed, fold)  # The same start on every worker.
        network = build_network(job.recipe, job.classes, job.pretrained).to(self._device)
        encode = network.get_submodule("features") if features_key else None
        learner = network.get_submodule("head") if features_key else network
        dataset = self._make_dataset(job, job.splits[fold], encode, partial(on_progress, "inputs"))

        files, process_group = FoldFiles(job.checkpoints, fold), self._process_group
        context = FitContext(job.seed, files, process_group, partial(on_progress, "training"))
        context.on_progress(0)
        history = method.fit(learner, dataset, context)

        def predict(rows: np.ndarray) -> torch.Tensor:
            return predict_logits(learner, dataset.inputs, rows, process_group)

        logits, validation_logits = predict(dataset.split.test), predict(dataset.split.validation)
        sample = job.age_samples.get(fold)
        line = sample.fit_line(predict(sample.controls.rows).cpu().numpy()) if sample else None
        if process_group.leads:
            files.save_result(
                FoldResult(network.state_dict(), logits, history, validation_logits, line)
            )
        context.on_progress(1)

    def _make_dataset(
        self, job: Job, split: Split, encode: nn.Module | None, on_progress: Callable[[float], None]
    ) -> Dataset:
        """Make the fold's synthetic rows and, with `encode`, turn images into fixed features."""
        on_device = partial(
            DeviceDataset, job.images, self._device, self._process_group, gpu_share=self._gpu_share
        )
        self._inputs = self._inputs or on_device(encode)
        inputs, altered = self._inputs.with_synthetic(split.synthetic, on_progress), None
        if encode and job.recipe.altered_copies:
            features, kinds = self._altered = self._altered or (
                on_device(lambda batch: encode(alter_by_kind(batch))),
                _alteration_kinds(job.images),
            )
            altered = AlteredCopies(features.with_synthetic(split.synthetic, on_progress), kinds)
        covariates = covariates_of_rows(job.covariates, split)
        return Dataset(inputs, covariates, split.label, job.classes, split, altered)


def cross_validate(
    jobs: Sequence[Job], device: torch.device, on_progress: OnProgress, threads: int | None = None
) -> None:
    """Train the jobs' folds in order. Each result is saved in its job's `checkpoints` folder."""
    trainer = FoldTrainer(device, threads)
    for position, job in enumerate(jobs):
        for fold in job.splits:
            trainer.train(job, fold, partial(on_progress, position, fold))


def _alteration_kinds(images: np.ndarray) -> np.ndarray:
    blocks = np.array_split(images, len(images) // 1024 + 1)
    return torch.cat([kinds_of(torch.tensor(block)) for block in blocks]).numpy()

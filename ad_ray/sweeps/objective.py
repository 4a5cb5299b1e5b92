"""What all of a sweep's trials share, and the score that ranks them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn.metrics import recall_score

from ad_ray.data.folds import Cohort
from ad_ray.evaluation.summary import LogitPredictions
from ad_ray.models.pretrained import Pretrained
from ad_ray.recipes.schema import Preprocessing, Recipe
from ad_ray.storage import Location
from ad_ray.training.age_sample import AgeSample
from ad_ray.training.checkpoints import FoldFiles
from ad_ray.training.cross_validation import Job
from ad_ray.training.protocols import subject_split


@dataclass(frozen=True)
class SweepObjective:
    """The data that trials train on. `cohort` has a selection set."""

    cohort: Cohort
    tensors: Mapping[Preprocessing, np.ndarray]
    weights: Pretrained  # With every backbone already fetched.
    folder: Location
    covariates: pd.DataFrame | None = None
    age_samples: Mapping[int, AgeSample] = field(default_factory=dict)

    @property
    def folds(self) -> int:
        return self.cohort.folds

    def score(self, recipe: Recipe, key: str, fold: int, train: Callable[[Job], None]) -> float:
        """Return one fold's balanced accuracy per subject, on the selection set.

        `train` is called unless the fold is already stored in the trial's folder, `key`.
        """
        cohort, files = self.cohort, FoldFiles(self.folder / key, fold)
        if not files.result.is_file():
            images = self.tensors[recipe.preprocessing]
            splits = {fold: subject_split(recipe, cohort, images, fold)}
            classes, pretrained = len(cohort.classes), self.weights.of(recipe)
            job = Job(
                recipe,
                classes,
                cohort.seed,
                images,
                splits,
                files.folder,
                pretrained,
                self.covariates,
                self.age_samples,
            )
            train(job)
        result, rows = files.load_result(), cohort.ranking_rows
        assert result.validation_logits is not None
        logits = result.validation_logits.numpy()
        if result.age_line and self.covariates is not None:
            logits = result.age_line.adjust(logits, self.covariates["age"].to_numpy(float)[rows])
        scored = LogitPredictions(
            cohort.classes,
            cohort.label[rows],
            cohort.subject[rows],
            logits[None],
            visits=cohort.visit[rows],
        )
        label, _, probabilities = scored.at("subject")
        answers = probabilities.argmax(axis=1)
        return float(recall_score(label, answers, labels=np.unique(label), average="macro"))

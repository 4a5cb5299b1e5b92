"""Training on phantoms, without Ray."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, phantom_cohort, recipe, tensor_for
from sklearn.metrics import roc_auc_score

from ad_ray.models.pretrained import Pretrained
from ad_ray.training.checkpoints import FoldFiles
from ad_ray.training.cross_validation import Job, cross_validate
from ad_ray.training.protocols import subject_split

IMAGES, COHORT = phantom_cohort(subjects=30)
PRETRAINED = Pretrained(None)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def size(height, width):
    return f"preprocessing.height={height}", f"preprocessing.width={width}"


SMALL = size(40, 32)
# Smaller and shorter, so that each recipe takes seconds.
QUICK = {
    "best": size(64, 56),
    "bio-ad": (*size(104, 88), "epochs=15", "batch_size=16"),
    "cnn32": ("epochs=12", "dropout=0.1", "map_dropout=0.1"),
    "hybrid": (*size(75, 75), "epochs=3", "batch_size=16"),
    "light-cnn": (*SMALL, "epochs=6", "learning_rate=1e-3", "batch_size=8", "monitor=loss"),
    "small-cnn": (*SMALL, "epochs=5", "batch_size=16"),
    "tinynet": (*SMALL, "epochs=10", "batch_size=8", "monitor=loss"),
    "transfer": (*size(96, 96), "epochs=6", "batch_size=16", "learning_rate=1e-3"),
}


def quick(name, *overrides):
    return recipe(name, *QUICK.get(name, ()), *overrides)


def job_for(chosen, folder, images=IMAGES, cohort=COHORT, folds=(0,)):
    tensor = tensor_for(images, chosen.preprocessing)
    splits = {
        fold: subject_split(chosen, cohort, tensor, fold)
        for fold in folds
        if not FoldFiles(folder, fold).result.exists()
    }
    classes = len(cohort.classes)
    return Job(chosen, classes, cohort.seed, tensor, splits, folder, PRETRAINED.of(chosen))


def train(chosen, folder, images=IMAGES, cohort=COHORT, folds=(0,), on_progress=None, device="cpu"):
    job = job_for(chosen, folder, images, cohort, folds)
    cross_validate([job], torch.device(device), on_progress or (lambda *_: None))
    return [FoldFiles(folder, fold).load_result() for fold in folds]


_TRAIN_CNN32 = """
import sys
from pathlib import Path
from training_helpers import quick, train
from ad_ray.training.recipe_check import check_recipe

chosen = quick("cnn32", "learning_rate=2e-3", sys.argv[1])
check_recipe(chosen)
train(chosen, Path("checkpoints"))
"""


def train_with_new_file(path, source, override, folder):
    """Trains a fold of cnn32 with `override`, on a copy of the package with one more file."""
    shutil.copytree(ROOT / "ad_ray", folder / "ad_ray")
    with (folder / "ad_ray" / path).open("x", encoding="utf-8") as new:
        new.write(source)
    paths = os.pathsep.join(map(str, (folder, ROOT / "tests" / "support")))
    command = sys.executable, "-c", _TRAIN_CNN32, override
    subprocess.run(command, cwd=folder, env={**os.environ, "PYTHONPATH": paths}, check=True)
    return FoldFiles(folder / "checkpoints", 0).load_result()


def held_out_auc(results, cohort=COHORT):
    return np.mean(
        [
            roc_auc_score(cohort.label[cohort.held_out(fold)], result.logits.diff()[:, 0])
            for fold, result in enumerate(results)
        ]
    )

"""The sweep's baseline: each Tune trial starts a TorchTrainer on a materialized data set.

It is given every advantage that the pattern allows: a trial on each core or four on a GPU, one
trainer for all of a trial's folds, and the product's own loop, fed from memory. It writes no report
and no model.

python jobs/benchmarks/stock_sweep.py DATA MANIFEST OUT FOLDS [KEY=VALUE ...]
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

from ad_ray.distributed.runtime import ray_session

TRIALS_A_GPU = 4  # As the product has.


def main(data: Path, manifest: Path, out: Path, folds: int, overrides: list[str]) -> None:
    import numpy as np
    import ray.data
    import torch
    from ray import tune
    from ray.train.torch import get_device
    from ray.train.v2.api.config import RunConfig as TrainRunConfig
    from ray.train.v2.api.config import ScalingConfig

    from ad_ray.data.source import read_source
    from ad_ray.distributed.private_backend import PrivateTorchConfig
    from ad_ray.distributed.train import EmbeddableTrainer
    from ad_ray.errors import UserError
    from ad_ray.models.pretrained import Pretrained
    from ad_ray.preprocessing.steps import preprocess
    from ad_ray.recipes.loading import load_recipes, with_changes
    from ad_ray.recipes.schema import Task
    from ad_ray.runs.config import RunConfig
    from ad_ray.sweeps.objective import SweepObjective
    from ad_ray.training.cross_validation import FoldTrainer, Job
    from ad_ray.training.imbalance import STRATEGIES

    (base,), images = load_recipes(["cnn32"], overrides), read_source(data, manifest).images
    cohort = RunConfig(folds=folds).make_cohort(images, Task.THREE_STAGE).with_selection_set()
    row_of = {str(data / path): row for row, path in enumerate(images["path"])}

    def prepare(row: dict[str, Any]) -> dict[str, Any]:
        return {"row": row_of[row["path"]], "image": preprocess(row["image"], base.preprocessing)}

    files = ray.data.read_images(str(data), mode="L", include_paths=True)
    dataset = files.map(prepare).materialize()

    def work(config: dict[str, Any]) -> None:
        (whole,) = ray.train.get_dataset_shard("train").iter_batches(batch_size=len(images))
        tensors = {base.preprocessing: whole["image"][np.argsort(whole["row"])]}
        objective, trainer = (
            SweepObjective(cohort, tensors, Pretrained(None), out),
            FoldTrainer(get_device()),
        )
        recipe, name = with_changes(base, config), config["imbalance"]

        def train(job: Job) -> None:
            trainer.train(job, min(job.splits), lambda *_: None)

        try:
            scores = [objective.score(recipe, name, fold, train) for fold in range(folds)]
        except UserError:
            return
        (out / f"{name}.json").write_text(json.dumps(sum(scores) / folds))

    on_gpu = torch.cuda.is_available()
    each = {"CPU": 1, "GPU": 1 / TRIALS_A_GPU} if on_gpu else {"CPU": 1.0}

    def trial(config: dict[str, Any]) -> None:
        EmbeddableTrainer(
            work,
            train_loop_config=config,
            torch_config=PrivateTorchConfig(),  # type: ignore[arg-type]
            datasets={"train": dataset},
            scaling_config=ScalingConfig(num_workers=1, use_gpu=on_gpu, resources_per_worker=each),
            run_config=TrainRunConfig(storage_path=str(out / "train"), name=config["imbalance"]),
        ).fit()

    results = tune.Tuner(
        tune.with_resources(trial, tune.PlacementGroupFactory([{"node:__internal_head__": 0.01}])),
        param_space={"imbalance": tune.grid_search(list(STRATEGIES))},
        tune_config=tune.TuneConfig(
            max_concurrent_trials=TRIALS_A_GPU if on_gpu else os.cpu_count()
        ),
        run_config=tune.RunConfig(storage_path=str(out / "tune")),
    ).fit()
    if results.errors:
        raise results.errors[0]


if __name__ == "__main__":
    data, manifest, out = (Path(argument).absolute() for argument in sys.argv[1:4])
    with ray_session("local", out / "logs"):
        main(data, manifest, out, int(sys.argv[4]), sys.argv[5:])

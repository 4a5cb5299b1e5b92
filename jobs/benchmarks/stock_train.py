"""A baseline: the pipeline of Ray's guides, with its data sets materialized.

`read_images`, `map`, `TorchTrainer`, `iter_torch_batches`, and a reported checkpoint each epoch.
It has all the cores, and the product's own quick start of Ray. It writes no report and no model.

python jobs/benchmarks/stock_train.py DATA MANIFEST OUT RECIPE [KEY=VALUE ...]
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from plain_training import VALIDATION_BATCH, Work

from ad_ray.distributed.runtime import ray_session
from ad_ray.preprocessing.steps import preprocess

SHUFFLED_ROWS = 1024


def main(work: Work) -> None:
    import ray.data
    import ray.train.torch
    from ray.train.v2.api.config import RunConfig, ScalingConfig

    from ad_ray.distributed.private_backend import PrivateTorchConfig
    from ad_ray.distributed.train import EmbeddableTrainer

    label_of, settings = (
        dict(zip(work.paths, work.split.label, strict=True)),
        work.recipe.preprocessing,
    )

    def prepare(row: dict[str, Any]) -> dict[str, Any]:
        return {"image": preprocess(row["image"], settings), "label": label_of[row["path"]]}

    def dataset(name: str) -> ray.data.Dataset:
        paths = [work.paths[row] for row in getattr(work.split, name)]
        return ray.data.read_images(paths, mode="L", include_paths=True).map(prepare).materialize()

    def batches(name: str) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        size = work.recipe.batch_size if name == "training" else VALIDATION_BATCH
        for batch in ray.train.get_dataset_shard(name).iter_torch_batches(
            batch_size=size, local_shuffle_buffer_size=SHUFFLED_ROWS if name == "training" else None
        ):
            yield batch["image"], batch["label"]

    def save(state: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            torch.save(state, Path(folder) / "state.pt")
            ray.train.report({"loss": state["loss"]}, ray.train.Checkpoint.from_directory(folder))

    def loop() -> None:
        work.train(ray.train.torch.prepare_model(work.network()), batches, tuned=False, save=save)

    EmbeddableTrainer(
        loop,
        torch_config=PrivateTorchConfig(),  # type: ignore[arg-type]
        datasets={name: dataset(name) for name in ("training", "validation")},
        scaling_config=ScalingConfig(
            num_workers=1,
            use_gpu=torch.cuda.is_available(),
            resources_per_worker={"CPU": min(8, os.cpu_count() or 1)},
        ),
        run_config=RunConfig(
            storage_path=str(work.out / "train"),
            # Ours as well as this folder, since Ray itself may be found through PYTHONPATH.
            worker_runtime_env={"env_vars": {"PYTHONPATH": os.pathsep.join(sys.path)}},
        ),
    ).fit()


if __name__ == "__main__":
    arguments = Work.from_arguments()
    with ray_session("local", arguments.out / "logs"):
        main(arguments)

"""A baseline: a tuned PyTorch loop, with no Ray.

Slices are preprocessed once and kept in memory. It has up to twelve lasting loader workers, pinned
memory, channels last, cuDNN's search, bf16 and a fused optimiser, and saves no checkpoint.

python jobs/benchmarks/loader_train.py DATA MANIFEST OUT RECIPE [KEY=VALUE ...]
"""

import os
from pathlib import Path

import numpy as np
import torch
from plain_training import VALIDATION_BATCH, Work
from torch.utils.data import DataLoader, TensorDataset

from ad_ray.data.formats.picture import decode
from ad_ray.preprocessing.steps import preprocess


def main(work: Work) -> None:
    on_gpu, settings = torch.cuda.is_available(), work.recipe.preprocessing
    torch.backends.cudnn.benchmark = True
    images = np.stack([preprocess(decode(Path(p).read_bytes()), settings) for p in work.paths])
    workers = min(12, os.cpu_count() or 1) * on_gpu  # On a CPU they would take the network's cores.

    def loader(rows: np.ndarray, size: int) -> DataLoader:
        pairs = TensorDataset(torch.tensor(images[rows]), torch.tensor(work.split.label[rows]))
        return DataLoader(
            pairs, size, True, num_workers=workers, pin_memory=on_gpu, persistent_workers=on_gpu
        )

    loaders = {
        "training": loader(work.split.training, work.recipe.batch_size),
        "validation": loader(work.split.validation, VALIDATION_BATCH),
    }
    network = work.network().to("cuda" if on_gpu else "cpu")
    work.train(network, loaders.__getitem__, tuned=True, save=lambda state: None)


if __name__ == "__main__":
    main(Work.from_arguments())

"""Each reading of a paper whose text is unclear, scored on its validation images alone.

Every seed has the split of `reproduce`, so no reading meets that table's test images.
PAPER is cnn32, hybrid or tinynet. `tinynet` needs DATA with the augmented set.

python jobs/benchmarks/readings.py DATA MANIFEST PAPER [--only PATTERN] [--seeds 1 2 3]
"""

import argparse
import tempfile
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ad_ray.data.formats.picture import decode
from ad_ray.data.source import read_source
from ad_ray.models.architectures import NetworkBuilder, NetworkConfig
from ad_ray.models.layers import MapDropout
from ad_ray.models.networks.cnn32 import cnn32, cnn32_strided
from ad_ray.models.pretrained import Pretrained
from ad_ray.models.registry import register_network
from ad_ray.preprocessing.steps import preprocess
from ad_ray.recipes.loading import load_recipes
from ad_ray.recipes.schema import Preprocessing, Protocol
from ad_ray.runs.config import RunConfig
from ad_ray.training.checkpoints import FoldFiles
from ad_ray.training.cross_validation import FoldTrainer, Job
from ad_ray.training.protocols import originals_split, paper_split

CNN32: dict[str, NetworkBuilder] = {"cnn32": cnn32, "cnn32-strided": cnn32_strided}
DROPOUT = "network={}", "network={}-early-dropout", "network={} map_dropout=0"
OPTIMIZERS = "optimizer=adamax", "optimizer=adam"
STEPS = "['resize','denoise','segment']", "['blur']", "[]"
READINGS = {
    "cnn32": [
        *(f"{d.format(n)} {o}" for o, n, d in product(OPTIMIZERS, CNN32, DROPOUT)),
        *(
            f"network=cnn32 map_dropout={share} preprocessing.steps={steps}"
            for share, steps in product((0.5, 0), STEPS)
        ),
    ],
    # Its paper has no validation images, so a tenth is taken from the training images.
    "hybrid": [f"paper.validation_share=0.1 schedule={one}" for one in ("constant", "cosine")],
    "tinynet": [
        "",
        "select_features=false",
        "batch_size=128",
        "patience=0",
        *(f"preprocessing.height={side} preprocessing.width={side}" for side in (48, 32, 24)),
    ],
}


def with_early_dropout(name: str, config: NetworkConfig) -> nn.Module:
    """Dropout straight after each convolution, and so before its pool."""
    layers = list(CNN32[name](config).children())
    pools = [place for place, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d)]
    for pool in pools:
        dropout = next(p for p in range(pool, len(layers)) if isinstance(layers[p], MapDropout))
        layers.insert(pool, layers.pop(dropout))
    return nn.Sequential(*layers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("paper", choices=READINGS)
    parser.add_argument("--only", default="*")
    parser.add_argument("--reading", action="append", help="KEY=VALUE ..., in place of the list")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    for name in CNN32:
        register_network(f"{name}-early-dropout")(partial(with_early_dropout, name))
    source = read_source(options.data, options.manifest)
    trainer = FoldTrainer(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    paths = [*source.images["path"], *source.copies["path"]]
    decoded = [decode((options.data / path).read_bytes()) for path in paths]

    @cache
    def pixels(settings: Preprocessing) -> np.ndarray:
        return np.stack([preprocess(image, settings) for image in decoded])

    for reading in options.reading or READINGS[options.paper]:
        if not fnmatchcase(reading, options.only):
            continue
        (recipe,) = load_recipes([options.paper], reading.split())
        cohort = RunConfig(protocol=Protocol.PAPER).make_cohort(source.images, recipe.task)
        images = pixels(recipe.preprocessing)
        if recipe.paper.split == "originals":
            labels = source.copies["label"].map(cohort.classes.index).to_numpy(int)
            split = originals_split(recipe, cohort, labels)
        else:
            split = paper_split(recipe, cohort, images, np.zeros(len(images)))
        split = replace(split, test=split.training)  # So the held-out logits show the fit.
        scores, weights = [], Pretrained(None).of(recipe)
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                classes, splits = len(cohort.classes), {0: split}
                job = Job(recipe, classes, seed, images, splits, Path(folder), weights)
                trainer.train(job, 0, lambda *_: None)
                result = FoldFiles(job.checkpoints, 0).load_result()
            kept = result.history.kept_epoch
            fit = (result.logits.argmax(dim=1).numpy() == split.label[split.training]).mean()
            curve = [round(epoch["validation_accuracy"], 3) for epoch in result.history.epochs]
            print(f"Seed {seed}, by epoch: {curve}", flush=True)
            scores.append((result.history.epochs[kept - 1]["validation_accuracy"], fit, kept))
        validation, training, epochs = np.transpose(scores)
        print(
            f"{reading or 'the recipe'}: validation {validation.mean():.3f} {validation.round(3)}, "
            f"training {training.mean():.3f}, epochs {epochs.astype(int)}",
            flush=True,
        )


if __name__ == "__main__":
    main()

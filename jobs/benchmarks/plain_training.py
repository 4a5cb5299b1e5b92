"""What the training baselines share: the product's network and rows, and a plain PyTorch loop."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn, optim

from ad_ray.data.source import read_source
from ad_ray.data.split import Split
from ad_ray.models.inputs import to_input
from ad_ray.models.layers import trainable
from ad_ray.models.pretrained import Arrays, Pretrained
from ad_ray.models.registry import build_network
from ad_ray.recipes.loading import load_recipes
from ad_ray.recipes.schema import GradientRecipe, Protocol
from ad_ray.runs.config import RunConfig
from ad_ray.training.protocols import paper_split

VALIDATION_BATCH = 256

Batches = Callable[[str], Iterable[tuple[Tensor, Tensor]]]  # Given "training" or "validation".


@dataclass(frozen=True)
class Work:
    recipe: GradientRecipe
    paths: list[str]
    split: Split
    pretrained: dict[str, Arrays]
    out: Path

    @classmethod
    def from_arguments(cls) -> "Work":
        """DATA MANIFEST OUT RECIPE [KEY=VALUE ...]"""
        data, manifest, out = (Path(argument).absolute() for argument in sys.argv[1:4])
        (recipe,), images = (
            load_recipes(sys.argv[4:5], sys.argv[5:]),
            read_source(data, manifest).images,
        )
        assert isinstance(recipe, GradientRecipe)
        cohort = RunConfig(protocol=Protocol.PAPER).make_cohort(images, recipe.task)
        split = paper_split(recipe, cohort, np.empty(len(images)), np.zeros(len(images)))
        weights = Path(folder) if (folder := os.environ.get("AD_RAY_WEIGHTS")) else None
        out.mkdir(parents=True)
        paths = [str(data / path) for path in images["path"]]
        return cls(recipe, paths, split, Pretrained(weights).of(recipe), out)

    def network(self) -> nn.Module:
        return build_network(self.recipe, self.split.label.max() + 1, self.pretrained)

    def train(
        self, network: nn.Module, batches: Batches, tuned: bool, save: Callable[[dict], None]
    ) -> None:
        """Validates and saves after each epoch. `tuned` adds bf16 and fusion on a GPU."""
        parameters = list(trainable(network).values())
        device, rate = parameters[0].device, self.recipe.learning_rate
        optimizer = {
            "adam": lambda: optim.AdamW(parameters, rate, fused=tuned),
            "adamax": lambda: optim.Adamax(parameters, rate),
            "rmsprop": lambda: optim.RMSprop(parameters, rate, alpha=0.9),
        }[self.recipe.optimizer]()

        def loss_of(images: Tensor, labels: Tensor) -> Tensor:
            images, labels = (tensor.to(device, non_blocking=True) for tensor in (images, labels))
            with torch.autocast(device.type, torch.bfloat16, tuned and device.type == "cuda"):
                return nn.functional.cross_entropy(network(to_input(images)), labels)

        steps, seconds = 0, []
        for _ in range(self.recipe.epochs):
            began = time.monotonic()
            network.train()
            for batch in batches("training"):
                optimizer.zero_grad()
                loss_of(*batch).backward()
                optimizer.step()
                steps += 1
            network.eval()
            with torch.no_grad():
                loss = (
                    torch.stack([loss_of(*batch) for batch in batches("validation")]).mean().item()
                )
            save({"loss": loss, "weights": network.state_dict(), "moments": optimizer.state_dict()})
            seconds.append(time.monotonic() - began)
        record = {"steps": steps, "seconds": seconds, "images": len(self.split.training)}
        (self.out / "history.json").write_text(json.dumps(record))

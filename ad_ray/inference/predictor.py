"""Answers from a bundle. `ad-ray predict` and the HTTP routes both call this."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel

from ad_ray.data.decode import decode
from ad_ray.data.preprocess import preprocess
from ad_ray.errors import UserError
from ad_ray.evaluation.pooling import person_probabilities
from ad_ray.inference.bundle import NOTICE, load_bundle
from ad_ray.inference.grad_cam import grad_cam, overlay
from ad_ray.models.registry import apply_in_batches
from ad_ray.recipes.schema import Preprocessing

Slice = dict[Preprocessing, np.ndarray]


class Answer(BaseModel):
    label: str
    probabilities: dict[str, float]
    level: Literal["slice", "person"]
    slices: int
    synthetic_model: bool
    notice: str


class Predictor:
    def __init__(self, bundle: Path) -> None:
        self.index, self._networks = load_bundle(bundle)
        self.notice = str(self.index.card.get("notice", NOTICE))

    def prepare(self, content: bytes) -> Slice:
        """The file's tensor for each member. Raises BadImageError."""
        image = decode(content)
        wanted = {recipe.preprocessing for recipe in self._networks}
        return {settings: preprocess(image, settings) for settings in wanted}

    def predict(self, slices: Sequence[Slice]) -> Answer:
        """One answer for all the slices, which are taken as one person's."""
        logits = []
        for recipe, networks in self._networks.items():
            images = torch.from_numpy(np.stack([one[recipe.preprocessing] for one in slices]))
            rows = torch.arange(len(images))
            logits += [apply_in_batches(network, images, rows).numpy() for network in networks]
        probabilities = person_probabilities(np.stack(logits), np.zeros(len(slices), int))[0]
        return Answer(
            label=self.index.classes[probabilities.argmax()],
            probabilities=dict(zip(self.index.classes, probabilities.tolist(), strict=True)),
            level="person" if len(slices) > 1 else "slice",
            slices=len(slices),
            synthetic_model=bool(self.index.card.get("synthetic")),
            notice=self.notice,
        )

    def explain(self, content: bytes, label: str) -> bytes:
        """A PNG of the slice under its convolutional members' evidence for `label`."""
        image, target = decode(content), self.index.classes.index(label)
        heats = [
            heat
            for recipe, networks in self._networks.items()
            for network in networks
            if (heat := grad_cam(network, preprocess(image, recipe.preprocessing), target))
            is not None
        ]
        if not heats:
            raise UserError("This model has no convolutional member, which Grad-CAM needs.")
        return overlay(image, heats)

"""What a fold leaves on disk: its state while it trains, and its result when it is done."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn, optim

from ad_ray.errors import StorageError
from ad_ray.models.age_line import AgeLine
from ad_ray.models.layers import trainable
from ad_ray.storage import Location, metadata_of, write_bytes

Weights = dict[str, Tensor]


@dataclass
class History:
    """The course of one fold's training. Epochs are numbered from 1.

    Attributes:
        epochs: Each finished epoch's training loss, validation loss and validation accuracy.
        steps: The optimiser steps taken.
        plateaus: How often the validation score has gone `plateau_epochs` without improving.
        best_epoch: The epoch with the best validation score.
        kept_epoch: The epoch whose weights the fold ended with.
        seconds: The time of each epoch.
    """

    epochs: list[dict[str, float]] = field(default_factory=list)
    steps: int = 0
    plateaus: int = 0
    best_epoch: int = 0
    kept_epoch: int = 0
    seconds: list[float] = field(default_factory=list, compare=False)

    @property
    def without_times(self) -> dict[str, Any]:
        """The fields that a rerun repeats exactly, which are all but `seconds`."""
        return {key: value for key, value in asdict(self).items() if key != "seconds"}


@dataclass(frozen=True)
class FoldResult:
    """A trained fold. The logits are (rows, classes), for its test and validation rows in order.

    They are the network's own: `age_line` is not subtracted from them.
    """

    weights: Weights
    logits: Tensor
    history: History
    validation_logits: Tensor | None = None
    age_line: AgeLine | None = None


def copy_weights(network: nn.Module) -> Weights:
    """Return a copy of the network's state, which further training does not change."""
    return {name: tensor.clone() for name, tensor in network.state_dict().items()}


def serialize(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Return the tensors as the content of a safetensors file."""
    return save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, metadata)


@dataclass(frozen=True)
class FoldFiles:
    """One fold's two files: `state` exists while it trains, and `result` once it is done."""

    folder: Location
    fold: int

    @property
    def result(self) -> Location:
        return self.folder / f"fold-{self.fold}.safetensors"

    @property
    def state(self) -> Location:
        return self.folder / f"fold-{self.fold}.unfinished.safetensors"

    def save_result(self, result: FoldResult) -> None:
        """Write the result, and then delete the checkpoint."""
        groups = {"weights": result.weights, "held_out": {"logits": result.logits}}
        if result.validation_logits is not None:
            groups["validation"] = {"logits": result.validation_logits}
        if line := result.age_line:
            groups["age_line"] = {key: torch.from_numpy(np.array(value)) for key, value in line}
        _write(self.result, groups, result.history)
        self.state.unlink(missing_ok=True)

    def load_result(self) -> FoldResult:
        """Read the result, or raise `StorageError` if its file is damaged."""
        groups, history = _read(self.result)
        validation = groups["validation"].get("logits")
        fields = {key: value.tolist() for key, value in groups["age_line"].items()}
        line = AgeLine.model_validate(fields) if fields else None
        return FoldResult(
            groups["weights"], groups["held_out"]["logits"], history, validation, line
        )

    def save_state(
        self, network: nn.Module, optimizer: optim.Optimizer, best: Weights, history: History
    ) -> None:
        """Write a checkpoint. `best` holds the best epoch's weights, for early stopping."""
        moments = {
            f"optimizer.{name}": optimizer.state[p] for name, p in trainable(network).items()
        }
        _write(self.state, {"weights": network.state_dict(), "best": best, **moments}, history)

    def restore_state(
        self, network: nn.Module, optimizer: optim.Optimizer
    ) -> tuple[Weights, History]:
        """Load the checkpoint, if there is one, into `network` and `optimizer`.

        Returns:
            The best epoch's weights and the history so far. Both are empty for a new fold.
        """
        if not self.state.is_file():
            return {}, History()
        groups, history = _read(self.state)
        network.load_state_dict(groups["weights"])
        state = optimizer.state_dict()
        for index, (name, parameter) in enumerate(trainable(network).items()):
            # Fused optimisers assume that moments have their parameter's memory layout.
            state["state"][index] = {
                key: value if key == "step" else torch.empty_like(parameter).copy_(value)
                for key, value in groups[f"optimizer.{name}"].items()
            }
        optimizer.load_state_dict(state)
        return groups["best"], history


def _write(path: Location, groups: Mapping[str, Mapping[str, Tensor]], history: History) -> None:
    flat = {
        f"{group}/{name}": t for group, tensors in groups.items() for name, t in tensors.items()
    }
    write_bytes(path, serialize(flat, {"history": json.dumps(asdict(history))}))


def _read(path: Location) -> tuple[dict[str, Weights], History]:
    groups: dict[str, Weights] = defaultdict(dict)
    content = path.read_bytes()
    try:
        for key, tensor in load(content).items():
            group, name = key.split("/")
            groups[group][name] = tensor
        return groups, History(**json.loads(metadata_of(content)["history"]))
    except SafetensorError as error:
        raise StorageError(f"{path} is damaged; delete it to train that fold again.") from error

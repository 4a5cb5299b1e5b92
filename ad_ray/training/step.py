"""One optimiser step on data that is on the device. On a GPU, a CUDA graph replays it."""

import warnings
from functools import cache

import torch
from torch import Tensor, nn, optim

from ad_ray.models.inputs import to_input
from ad_ray.models.layers import learning_batch_norms, trainable
from ad_ray.recipes.schema import GradientRecipe
from ad_ray.training.alterations import alter_randomly
from ad_ray.training.augment import augment
from ad_ray.training.losses import Loss
from ad_ray.training.process_group import ProcessGroup

_EAGER_STEPS_BEFORE_CAPTURE = 3
# A shorter run on a CPU takes minutes at most, and keeps fp32's precision.
_PIXELS_OF_A_LONG_RUN = 5e8


class Step:
    """Trains on one batch. Every worker calls it with the same rows, and computes its share.

    Attributes:
        images: (rows, height, width) uint8, or (rows, features) floats, on the device.
        labels: (rows,), on the device.
        loss_sum: This worker's loss, summed over its rows since the caller last zeroed it.
        bf16: Whether the forward pass runs in bfloat16.
    """

    def __init__(
        self,
        recipe: GradientRecipe,
        network: nn.Module,
        optimizer: optim.Optimizer,
        loss: Loss,
        images: Tensor,
        labels: Tensor,
        process_group: ProcessGroup,
    ) -> None:
        self.recipe, self.network, self.optimizer, self.loss = recipe, network, optimizer, loss
        self.images, self.labels, self.process_group = images, labels, process_group
        # A lone worker keeps autograd's own gradients, which saves an addition for each tensor.
        self.gradients = _flat_gradients(network) if process_group.size > 1 else None
        # Summed on the device, so that no step waits for the host.
        self.loss_sum = torch.zeros((), device=images.device)
        self.bf16 = False

    def __call__(self, rows: Tensor) -> None:
        if self.gradients is None:
            self.optimizer.zero_grad()
        else:
            self.gradients.zero_()
        mine = self.process_group.own_rows(rows)
        if len(mine):
            inputs = to_input(self.images[mine])
            if self.recipe.augment:
                inputs = augment(inputs)
            if self.recipe.altered_copies and not self.images.is_floating_point():
                inputs = alter_randomly(inputs)
            with self.precision():
                logits = self.network(inputs) if len(mine) > 1 else self._forward_one_row(inputs)
            loss = self.loss(logits.float(), self.labels[mine]).sum()
            # Dividing by the global count keeps unequal shares exact, which averaging would not.
            (loss / len(rows)).backward()
            self.loss_sum += loss.detach()
        if self.gradients is not None:
            self.process_group.all_reduce(self.gradients)
        self.optimizer.step()

    def precision(self) -> torch.autocast:
        """Return the autocast context of steps and validation. Held-out logits do not use it."""
        device = self.images.device.type
        return torch.autocast(device, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def _forward_one_row(self, inputs: Tensor) -> Tensor:
        """One row has no batch statistics, so batch norm uses its running ones."""
        for norm in learning_batch_norms(self.network):
            norm.eval()
        logits = self.network(inputs)
        self.network.train()
        return logits


def should_use_bf16(images: Tensor, epochs: int, device: torch.device) -> bool:
    """Return whether bf16 would save time. Older GPUs and CPUs only emulate it, slowly."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_long = images.dtype == torch.uint8 and images.numel() * epochs > _PIXELS_OF_A_LONG_RUN
    return is_long and torch.cpu._is_avx512_bf16_supported()


def _flat_gradients(network: nn.Module) -> Tensor:
    """Make every gradient a view of one buffer: one call clears it, and one exchanges it."""
    parameters = list(trainable(network).values())
    flat = parameters[0].new_zeros(sum(parameter.numel() for parameter in parameters))
    offset = 0
    for parameter in parameters:
        parameter.grad = flat.as_strided(parameter.shape, parameter.stride(), offset)
        offset += parameter.numel()
    return flat


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream for all folds, since cuBLAS keeps a workspace for every stream."""
    return torch.cuda.Stream(device)


class GraphedStep:
    """Runs a `Step` as a CUDA graph, which saves launching each kernel from Python.

    The first few batches, and any that is not full, run eagerly. They train like all the others.
    """

    def __init__(self, step: Step) -> None:
        self.step = step
        self.rows = torch.zeros(step.recipe.batch_size, dtype=torch.long, device=step.images.device)
        self.stream = _capture_stream(step.images.device)
        self.graph: torch.cuda.CUDAGraph | None = None
        self.warm_steps = 0
        self.synchronizes = False

    def __call__(self, rows: Tensor) -> None:
        if len(rows) != len(self.rows) or self.synchronizes:
            self._run_eagerly(rows)
        elif self.warm_steps < _EAGER_STEPS_BEFORE_CAPTURE:
            self._warm_up(rows)
            self.warm_steps += 1
        else:
            self.rows.copy_(rows)
            self.graph = self.graph or self._capture()
            self.graph.replay()

    def _warm_up(self, rows: Tensor) -> None:
        """Run eagerly, and note whether the step waits for the host, which no graph can do.

        A few timm networks do, because they copy from the host as they run.
        """
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self._run_eagerly(rows)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waited = any("called a synchronizing" in str(w.message) for w in caught or [])
        self.synchronizes = waited and self.warm_steps > 0  # The first step sets things up.

    def _run_eagerly(self, rows: Tensor) -> None:
        # On the capture stream, so that what libraries set up lazily belongs to that stream.
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.step(rows)
        torch.cuda.current_stream().wait_stream(self.stream)

    def _capture(self) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # NCCL's watchdog thread makes CUDA calls, which the default mode would take for errors.
        with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
            self.step(self.rows)
        return graph

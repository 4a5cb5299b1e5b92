"""One optimiser step on resident data. On a GPU, a CUDA graph replays all of it."""

import warnings
from functools import cache

import torch
from torch import Tensor, nn, optim

from ad_ray.models.layers import learning_batch_norms, trainable
from ad_ray.models.registry import to_input
from ad_ray.recipes.schema import GradientRecipe
from ad_ray.training.alterations import alter_randomly
from ad_ray.training.augment import augment
from ad_ray.training.imbalance import Loss
from ad_ray.training.process_group import ProcessGroup

_EAGER_STEPS_BEFORE_CAPTURE = 3
# A shorter run on a CPU takes minutes at most, and keeps fp32's precision.
_PIXELS_OF_A_LONG_RUN = 5e8


class Step:
    """Called with a global batch's rows; each worker computes its share of the gradient."""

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
        mine = self.process_group.share(rows)
        if len(mine):
            inputs = to_input(self.images[mine])
            if self.recipe.augment:
                inputs = augment(inputs)
            if self.recipe.altered_copies and not self.images.is_floating_point():
                inputs = alter_randomly(inputs)
            with self.precision():
                logits = self.network(inputs) if len(mine) > 1 else self._forward_lone(inputs)
            loss = self.loss(logits.float(), self.labels[mine]).sum()
            # Dividing by the global count keeps unequal shares exact, which averaging would not.
            (loss / len(rows)).backward()
            self.loss_sum += loss.detach()
        if self.gradients is not None:
            self.process_group.add_up(self.gradients)
        self.optimizer.step()

    def precision(self) -> torch.autocast:
        """For steps and each epoch's validation. The logits that are scored stay in fp32."""
        device = self.images.device.type
        return torch.autocast(device, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def _forward_lone(self, inputs: Tensor) -> Tensor:
        """One row has no batch statistics, so batch norm uses its running ones."""
        for norm in learning_batch_norms(self.network):
            norm.eval()
        logits = self.network(inputs)
        self.network.train()
        return logits


def bf16_repays(images: Tensor, epochs: int, device: torch.device) -> bool:
    """Older GPUs and CPUs only emulate bf16, more slowly than they run fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_long = images.dtype == torch.uint8 and images.numel() * epochs > _PIXELS_OF_A_LONG_RUN
    return is_long and torch.cpu._is_avx512_bf16_supported()


def _flat_gradients(network: nn.Module) -> Tensor:
    """Makes every gradient a view of one buffer: one call clears it, and one exchanges it."""
    parameters = list(trainable(network).values())
    flat = parameters[0].new_zeros(sum(parameter.numel() for parameter in parameters))
    offset = 0
    for parameter in parameters:
        parameter.grad = flat.as_strided(parameter.shape, parameter.stride(), offset)
        offset += parameter.numel()
    return flat


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all folds, since cuBLAS keeps a workspace for each stream that it has met."""
    return torch.cuda.Stream(device)


class GraphedStep:
    """Replays full batches as a CUDA graph. Warm-up steps are real steps, so none is undone."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.rows = torch.zeros(step.recipe.batch_size, dtype=torch.long, device=step.images.device)
        self.stream = _capture_stream(step.images.device)
        self.graph: torch.cuda.CUDAGraph | None = None
        self.warm_steps = 0
        self.waits_for_the_host = False

    def __call__(self, rows: Tensor) -> None:
        if len(rows) != len(self.rows) or self.waits_for_the_host:
            self._run_eagerly(rows)
        elif self.warm_steps < _EAGER_STEPS_BEFORE_CAPTURE:
            self._warm_up(rows)
            self.warm_steps += 1
        else:
            self.rows.copy_(rows)
            self.graph = self.graph or self._capture()
            self.graph.replay()

    def _warm_up(self, rows: Tensor) -> None:
        """A few timm networks copy from the host as they run, which no graph can hold."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self._run_eagerly(rows)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waited = any("called a synchronizing" in str(w.message) for w in caught or [])
        self.waits_for_the_host = waited and self.warm_steps > 0  # The first step sets things up.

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

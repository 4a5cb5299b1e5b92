"""CUDA's rules without a GPU. Neither part covers streams, NCCL, cuDNN or memory."""

from contextlib import contextmanager, nullcontext
from functools import partial
from unittest.mock import Mock

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ad_ray.training import loop, step

aten = torch.ops.aten
# Each gives the host a value, or a shape that depends on values.
HOST_READS = aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.bincount
INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_


def tensors_in(*tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def use_capturable_optimizers(monkeypatch):
    monkeypatch.setattr(nn.Parameter, "is_cuda", True)
    for name in ("adam", "adamax", "rmsprop"):
        module = __import__(f"torch.optim.{name}", fromlist=[name])
        devices = "_get_capturable_supported_devices"
        monkeypatch.setattr(module, devices, lambda **_: ["cpu", "meta"])


class RecordedGraph(TorchDispatchMode):
    """Like a CUDA graph, it repeats its calls on the same tensors, and runs no Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.before = [], {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        masks = function.overloadpacket in INDEXING and any(
            index.dtype == torch.bool for index in tensors_in(args[1])
        )
        if masks or function.overloadpacket in HOST_READS:
            raise RuntimeError(f"{function} waits for the device during a capture.")
        for tensor in tensors_in(args, kwargs):
            storage = tensor.untyped_storage()
            self.before.setdefault(storage.data_ptr(), (storage, storage.clone()))
        result = function(*args, **(kwargs or {}))
        self.calls.append((partial(function, *args, **(kwargs or {})), tensors_in(result)))
        return result

    @contextmanager
    def capture(self, **_):
        """A capture computes nothing, so what it changed is put back."""
        with torch.random.fork_rng([]), self:
            yield
        for storage, saved in self.before.values():
            storage.copy_(saved)

    @torch.no_grad()
    def replay(self):
        RecordedGraph.replays += 1
        for call, results in self.calls:
            for old, new in zip(results, tensors_in(call()), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def use_recorded_graphs(monkeypatch):
    """Training on the CPU then goes through `GraphedStep`."""

    class Graphed(step.Step):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            eager = partial(step.Step.__call__, self)
            eager.recipe, eager.images = self.recipe, self.images
            self.graphed = step.GraphedStep(eager)

        def __call__(self, rows):
            self.graphed(rows)

    monkeypatch.setattr(loop, "Step", Graphed)
    monkeypatch.setattr(step, "_capture_stream", Mock())
    monkeypatch.setattr(RecordedGraph, "replays", 0)
    for name, stand_in in {
        "CUDAGraph": RecordedGraph,
        "graph": RecordedGraph.capture,
        "stream": nullcontext,
        "current_stream": Mock(),
        "set_sync_debug_mode": Mock(),
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)


class SecondDevice(TorchDispatchMode):
    """Makes `meta` a device with CUDA's rules on mixing. Whatever is read back from it is 1."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, name, tensors = kwargs or {}, function.overloadpacket, tensors_in(args, kwargs)
        if not any(tensor.is_meta for tensor in tensors):
            return function(*args, **kwargs)
        if name is aten._local_scalar_dense:
            return 1.0
        if name is aten._to_copy and kwargs.get("device") == torch.device("cpu"):
            return torch.ones(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        if name is aten.bincount:
            return args[0].new_empty(args[2])
        if name is aten.copy_:
            return args[0]
        # The host may index the device, and lend it single numbers.
        together = [args[0], *tensors_in(args[2:])] if name in INDEXING else tensors
        if any(not tensor.is_meta and tensor.ndim for tensor in together):
            raise RuntimeError(f"{function} got tensors on two devices.")
        return function(*args, **kwargs)

"""The data-parallel workers, as one of them sees them."""

from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn

from ad_ray.models.layers import learning_batch_norms


@dataclass(frozen=True)
class ProcessGroup:
    """This worker's number (`rank`) among `size` workers. The default is a worker on its own."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "ProcessGroup":
        """Return torch's process group, if this process has joined one."""
        if distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return cls()

    @property
    def leads(self) -> bool:
        """Whether this is the first worker, which alone writes files and reports progress."""
        return self.rank == 0

    def own_rows(self, rows: Tensor) -> Tensor:
        """Return this worker's share. Shares may differ by one, or be empty; no row is dropped."""
        return rows[self.rank :: self.size]

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` with its sum over the workers, and return it."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def gather(self, mine: Tensor, rows: int) -> Tensor:
        """Join the workers' results for their `own_rows` into one tensor, in row order."""
        whole = mine.new_zeros((rows, *mine.shape[1:]))
        self.own_rows(whole).copy_(mine)
        return self.all_reduce(whole)

    @torch.no_grad()
    def average_buffers(self, network: nn.Module) -> None:
        """Average batch norm's statistics, the only state in which the workers can differ."""
        for norm in learning_batch_norms(network):
            for buffer in norm.buffers(recurse=False):
                if buffer.is_floating_point():
                    self.all_reduce(buffer).div_(self.size)

    def require_same_weights(self, network: nn.Module) -> None:
        """Raise if the workers' weights differ: all give scores, but only one's are saved."""
        if self.size == 1:
            return
        weights = [t for t in network.state_dict().values() if t.is_floating_point()]
        sums = torch.stack([t.double().abs().sum() for t in weights])
        everyone = self.gather(sums[None], self.size)
        if not torch.allclose(everyone, everyone[:1], rtol=1e-5, atol=1e-5):
            raise RuntimeError("The workers' weights differ.")

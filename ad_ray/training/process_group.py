"""The data-parallel workers, as one of them sees them."""

from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn

from ad_ray.models.layers import learning_batch_norms


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "ProcessGroup":
        if distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return cls()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, rows: Tensor) -> Tensor:
        """This worker's rows. Shares may differ by one, or be empty; no row is dropped."""
        return rows[self.rank :: self.size]

    def add_up(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def gather(self, mine: Tensor, rows: int) -> Tensor:
        """Puts every worker's results for its `share` back in row order."""
        whole = mine.new_zeros((rows, *mine.shape[1:]))
        self.share(whole).copy_(mine)
        return self.add_up(whole)

    @torch.no_grad()
    def average_buffers(self, network: nn.Module) -> None:
        """Batch-norm statistics are the only state in which replicas can differ."""
        for norm in learning_batch_norms(network):
            for buffer in norm.buffers(recurse=False):
                if buffer.is_floating_point():
                    self.add_up(buffer).div_(self.size)

    def require_same_weights(self, network: nn.Module) -> None:
        """Scores come from every replica and the bundle from one, so they must agree."""
        if self.size == 1:
            return
        weights = [t for t in network.state_dict().values() if t.is_floating_point()]
        sums = torch.stack([t.double().abs().sum() for t in weights])
        everyone = self.gather(sums[None], self.size)
        if not torch.allclose(everyone, everyone[:1], rtol=1e-5, atol=1e-5):
            raise RuntimeError("The workers' weights differ.")

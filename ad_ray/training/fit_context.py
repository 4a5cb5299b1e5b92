"""What a training method is told about the fold that it fits, besides the data."""

from collections.abc import Callable
from dataclasses import dataclass

from ad_ray.training.checkpoints import FoldFiles
from ad_ray.training.process_group import ProcessGroup


@dataclass(frozen=True)
class FitContext:
    """Where and how one fold is fitted.

    Attributes:
        seed: The run's seed.
        files: The fold's number, and its checkpoint, from which an interrupted fit continues.
        process_group: The workers that fit this fold together.
        on_progress: To be called with the share of the fit that is done, from 0 to 1.
    """

    seed: int
    files: FoldFiles
    process_group: ProcessGroup
    on_progress: Callable[[float], None]

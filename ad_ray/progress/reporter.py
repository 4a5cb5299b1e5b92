"""How a job tells its user what is going on."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol


class Reporter(Protocol):
    """Where a job's messages and progress go."""

    def say(self, text: str) -> None:
        """Show a message."""

    def progress(self, title: str) -> AbstractContextManager[Callable[[float], None]]:
        """Show a progress bar for the block, which gets a function to call with the share done."""

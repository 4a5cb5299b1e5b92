"""How a job tells its user what is going on."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol


class Reporter(Protocol):
    def say(self, text: str) -> None: ...

    def progress(self, title: str) -> AbstractContextManager[Callable[[float], None]]:
        """Gives a function to call with the share that is done."""

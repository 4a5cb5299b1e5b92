"""Messages and progress bars, on standard error."""

import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta

_SECONDS_BETWEEN_LOG_LINES = 20
# Set where standard error is a pipe, whose reader copies it to a terminal.
TERMINAL_WIDTH: ContextVar[int | None] = ContextVar("terminal_width", default=None)


class ConsoleReporter:
    """The `Reporter` for a terminal, a notebook or a job's log."""

    def __init__(self) -> None:
        from rich.console import Console  # Only now: its import draws from the global `random`.

        stream = sys.stderr
        with suppress(AttributeError, OSError):  # A notebook's stream may have no descriptor.
            if stream.fileno() == 2:
                # A copy: while Ray runs, the original points at Ray's log.
                stream = os.fdopen(
                    os.dup(2), "w", encoding=stream.encoding, errors="backslashreplace"
                )
                weakref.finalize(self, stream.close)
        width = TERMINAL_WIDTH.get()
        # Rich's own notebook output would need ipywidgets.
        self.console = Console(
            file=stream,
            markup=False,
            emoji=False,
            highlight=False,
            force_jupyter=False,
            force_terminal=True if width else None,
            width=width,
        )

    def say(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    @contextmanager
    def progress(self, title: str) -> Iterator[Callable[[float], None]]:
        from rich import progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=self.console,
            speed_estimate_period=300,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        task = bar.add_task(title, total=1)
        logged_at = time.monotonic()

        def advance(share: float) -> None:
            nonlocal logged_at
            bar.update(task, completed=share)
            # A job's log shows no moving bar, so it gets a line now and then.
            due = time.monotonic() - logged_at > _SECONDS_BETWEEN_LOG_LINES
            if due and not self.console.is_terminal and (left := bar.tasks[0].time_remaining):
                self.say(f"{title}: {share:.0%}, {timedelta(seconds=left)} remaining")
                logged_at = time.monotonic()

        with bar:
            yield advance
            advance(1)

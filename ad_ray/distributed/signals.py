"""Keep Ctrl-C, SIGTERM and SIGHUP working while Ray starts, and ignore them while it stops."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ad_ray.distributed import ray_patches

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SECONDS_TO_UNWIND = 3


def _gets_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def _handlers_restored() -> Iterator[None]:
    with ExitStack() as stack:
        for number in _STOPPING if _gets_signals() else ():
            if (handler := signal.getsignal(number)) is not None:
                stack.callback(signal.signal, number, handler)
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ignore the stopping signals for the length of the block."""
    with _handlers_restored():
        for number in _STOPPING if _gets_signals() else ():
            signal.signal(number, signal.SIG_IGN)
        yield


@contextmanager
def interruptible() -> Iterator[None]:
    """Make sure that a stopping signal during `ray.init` ends the command, with its clean-up."""
    with (
        _handlers_restored(),
        ray_patches.no_sigterm_handlers(),
        _watching() as received,
    ):
        yield
    if received:  # Its exception was dropped, as one in a fork's hook or a finalizer is.
        signal.raise_signal(received[0])


@contextmanager
def _watching() -> Iterator[list[int]]:
    """List the stopping signals that arrive, and exit if the block does not end soon after one.

    Native code runs no handler, and may be waiting for a process that the same signal ended.
    """
    received: list[int] = []
    if not _gets_signals():
        yield received
        return
    finished = threading.Event()
    reader, writer = socket.socketpair()

    def watch() -> None:
        while numbers := reader.recv(1):
            if numbers[0] in _STOPPING:
                received.append(numbers[0])
                if not finished.wait(_SECONDS_TO_UNWIND):
                    os._exit(128 + numbers[0])  # The scratch folders' watchers clean up.

    writer.setblocking(False)
    (thread := threading.Thread(target=watch, daemon=True)).start()
    usual = signal.set_wakeup_fd(writer.fileno())
    try:
        yield received
    finally:
        finished.set()
        signal.set_wakeup_fd(usual)
        writer.close()
        thread.join()
        reader.close()

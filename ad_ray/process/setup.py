"""How a process that belongs to ad_ray is set up: a command's, or a library call's child."""

import atexit
import gc
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ad_ray.scratch import parent_for_sockets, remove_abandoned, scratch_folder


@contextmanager
def own_process() -> Iterator[None]:
    """Set this process's signals and garbage collection, and give the block a scratch folder."""
    # Closing the terminal then unwinds, and so stops Ray, as Ctrl-C does. Under nohup it does not.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # The libraries make a million lasting objects, which each collection and the exit would walk.
    gc.set_threshold(100_000)
    atexit.register(_exit_without_collecting)
    remove_abandoned(parent_for_sockets())
    with ExitStack() as stack:
        with suppress(OSError):  # Some commands need none, and the disk may be read-only.
            folder = stack.enter_context(scratch_folder())
            # Every library's temporary files then go with it, even those that it means to keep.
            stack.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
            tempfile.tempdir = str(folder)
        yield


def _exit_without_collecting() -> None:
    gc.freeze()
    with suppress(OSError, ValueError):
        sys.stderr.flush()
    # Some libraries, such as Triton, would go on to list every uncollected object as a leak.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)

"""The child interpreter's side of a library call."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from ad_ray.distributed.callers_ray import CALLERS_RAY
from ad_ray.errors import UserError
from ad_ray.process.caller import SECONDS_TO_STOP, Request, in_this_process
from ad_ray.process.setup import own_process
from ad_ray.progress.console import TERMINAL_WIDTH


def main(descriptor: int, caller: int) -> None:
    """Read one call from the pipe `descriptor`, run it, and send back its result or error.

    The job is stopped if the process with the ID `caller` ends first.
    """
    # What Ctrl-C means is for the caller to say. If it stops waiting, it sends SIGTERM.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.set_inheritable(descriptor, False)
    threading.Thread(target=_end_with, args=[caller], daemon=True).start()
    with Connection(descriptor) as connection:
        modules: frozenset[str] = frozenset()
        outcome: tuple[Any, Exception | None]
        try:
            with own_process(), in_this_process():
                request: Request = connection.recv()
                modules = request.modules
                outcome = _run(request), None
        except Exception as error:
            outcome = None, _portable(error, modules)
        connection.send(outcome)


def _run(request: Request) -> Any:
    sys.argv = request.argv
    CALLERS_RAY.set(request.ray)
    TERMINAL_WIDTH.set(request.terminal_width)
    return request.job()


def _end_with(caller: int) -> None:
    while os.getppid() == caller:
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SECONDS_TO_STOP)
    os.kill(os.getpid(), signal.SIGKILL)


def _portable(error: Exception, callers_modules: frozenset[str]) -> Exception:
    """As a base class if its own would make the caller import a library, such as Ray."""
    copy = Exception(str(error))
    for kind in type(error).__mro__:
        is_exact = kind is type(error)
        is_basic = kind.__module__.partition(".")[0] in ("ad_ray", "builtins")
        if is_basic or (is_exact and kind.__module__ in callers_modules):
            with suppress(Exception):  # Not every error survives pickling.
                copy = pickle.loads(pickle.dumps(error if is_exact else kind(str(error))))
                break
    if not isinstance(error, UserError):
        copy.add_note(f"In the job's process:\n{''.join(traceback.format_exception(error))}")
    return copy


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

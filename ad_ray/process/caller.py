"""Run a library call in a child interpreter, so that its caller's process stays as it was.

Ray, torch and the jobs themselves set signal handlers, descriptors, variables and seeds, which
all of a process's threads share. Restoring them afterwards would not help the other threads.
"""

import codecs
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial, wraps
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import IO, Any, NamedTuple

from ad_ray.distributed.callers_ray import CallersRay
from ad_ray.errors import LostWorkerError

SECONDS_TO_STOP = 30
_SECONDS_BETWEEN_LOOKS = 0.2
_PACKAGE_PARENT = Path(__file__).absolute().parents[2]
_stays = ContextVar("stays", default=False)


class Request(NamedTuple):
    """A call, and what the child must know of its caller's process."""

    job: Callable[[], Any]
    argv: list[str]  # Ray gives its workers the folder of the script.
    modules: frozenset[str]  # Those whose errors the caller can be catching.
    ray: CallersRay | None
    terminal_width: int | None


@contextmanager
def in_this_process() -> Iterator[None]:
    """Run `isolated` functions directly during the block, in a process that is ad_ray's own."""
    token = _stays.set(True)
    try:
        yield
    finally:
        _stays.reset(token)


def isolated[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Make a function run in a child interpreter. Its arguments and result must be picklable."""

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if _stays.get():
            return function(*args, **kwargs)
        named = {name: _plain(value) for name, value in kwargs.items()}
        return _run_in_child(partial(call, *map(_plain, args), **named))

    return call


def _plain(value: Any) -> Any:
    """An iterator cannot be sent, and the child does not know the caller's own classes."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, os.PathLike):
        return Path(os.fsdecode(value))
    return list(map(_plain, value)) if isinstance(value, Iterable) else value


def _run_in_child(job: Callable[[], Any]) -> Any:
    is_terminal = getattr(sys.stderr, "isatty", bool)()
    width = shutil.get_terminal_size().columns if is_terminal else None
    request = Request(job, sys.argv, frozenset(sys.modules.copy()), CallersRay.current(), width)
    ours, theirs = Pipe()
    with ours, theirs, _child(theirs) as child:
        theirs.close()
        with suppress(ConnectionError):  # What it printed says why.
            ours.send(request)
        assert child.stdout
        outcome = _follow(child, child.stdout, ours)
    if outcome is None:
        raise LostWorkerError(
            f"The job's process ended with status {child.returncode}; it may have run out of "
            "memory. Finished work is kept: make the same call to resume."
        )
    result, error = outcome
    if error:
        raise error
    return result


@contextmanager
def _child(connection: Connection) -> Iterator[subprocess.Popen[bytes]]:
    """Not multiprocessing's, which would run the caller's script again."""
    descriptor = connection.fileno()
    with subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.child", str(descriptor), str(os.getpid())],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[descriptor],
        env={**os.environ, "PYTHONPATH": _search_path(), "PYTHONIOENCODING": "utf-8"},
    ) as child:
        try:
            yield child
        except BaseException:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                _show(child.communicate(timeout=SECONDS_TO_STOP)[0].decode(errors="replace"))
            raise
        finally:
            child.kill()  # After a second Ctrl-C, for one. Its watchers then clean up.
            child.wait()


def _search_path() -> str:
    folders = [Path(entry).absolute() for entry in sys.path]
    # It may have been imported from a working directory that the caller has since left.
    missing = [_PACKAGE_PARENT] * (_PACKAGE_PARENT not in folders)
    return os.pathsep.join(map(str, [*missing, *folders]))


def _follow(child: subprocess.Popen[bytes], output: IO[bytes], connection: Connection) -> Any:
    """Shows what the child prints until it ends. Gives its outcome, if it sent one."""
    decoder, outcome = codecs.getincrementaldecoder("utf-8")("replace"), None
    sources: list[Any] = [output, connection]
    while sources:
        # Not only the end of its output: a process that the caller forks may hold that open.
        has_ended = child.poll() is not None
        if not (ready := wait(sources, 0 if has_ended else _SECONDS_BETWEEN_LOOKS)) and has_ended:
            break
        if output in ready:
            if printed := os.read(output.fileno(), 2**16):
                _show(decoder.decode(printed))
            else:
                sources.remove(output)
        if connection in ready:
            sources.remove(connection)
            with suppress(EOFError, OSError):
                outcome = connection.recv()
    child.wait()
    return outcome


def _show(text: str) -> None:
    if sys.stderr:
        with suppress(OSError):  # A closed terminal must not hide why the call ended.
            print(text, end="", file=sys.stderr, flush=True)

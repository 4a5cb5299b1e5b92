"""Temporary folders that are removed however their command ends.

The command removes its own. If it is killed, a watcher process does. If both are, the next
command finds the folder's lock free, and does.
"""

import fcntl
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "ad"  # Short, for the sake of the sockets inside.
_LOCK = ".ad-ray-scratch"
# A shell waits for its input to close at next to no cost; Python starts only if there is work.
_WATCH = 'trap "" HUP INT TERM; read _; exec "$@"'
_CLEAR = Path(__file__).with_name("leftovers.py")


def parent_for_sockets() -> Path:
    """Not TMPDIR, which may be long: a socket's path may have only about 100 bytes."""
    return Path(os.environ.get("RAY_TMPDIR", "/tmp"))


@contextmanager
def scratch_folder(parent: Path | None = None, prefix: str = _PREFIX) -> Iterator[Path]:
    parent = (parent or Path(tempfile.gettempdir())).absolute()
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent, prefix)
    made = tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True)
    with _watched(folder := Path(made.name)), made, _locked(folder):
        yield folder


def remove_abandoned(parent: Path, prefix: str = _PREFIX) -> None:
    """Only this user's, made on this machine, whose command has ended."""
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError):
            if folder.is_symlink() or folder.stat().st_uid != os.getuid():
                continue
            with (folder / _LOCK).open("r+b") as lock:
                if lock.read() != _identity(folder):
                    continue
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            from ad_ray.leftovers import clear  # Only now: psutil would slow every start.

            clear(folder)


def _identity(folder: Path) -> bytes:
    """A copy of the folder has another. Locks on a shared disk may not hold between machines."""
    return f"{socket.gethostname()} {folder.stat().st_ino}".encode()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with (folder / _LOCK).open("wb", buffering=0) as lock:
        with suppress(OSError):  # On a disk without locks, it is never taken for abandoned.
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock.write(_identity(folder))
        yield


@contextmanager
def _watched(folder: Path) -> Iterator[None]:
    watcher = subprocess.Popen(
        ["/bin/sh", "-c", _WATCH, "ad-ray-watcher", sys.executable, "-P", _CLEAR, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,  # It must survive a signal to the command's group.
    )
    try:
        yield
    finally:
        if not folder.exists():
            watcher.kill()
        watcher.communicate()

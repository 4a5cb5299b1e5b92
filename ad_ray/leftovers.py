"""End the processes that use a scratch folder, and remove it.

After a command is killed this file runs as a script, so it imports nothing else from ad_ray.
"""

import hashlib
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

_MOST_SECONDS_TO_WAIT = 10  # A process that waits for a lost disk cannot be killed.


def environment_using(*folders: Path) -> dict[str, str]:
    """Marks a process and its descendants, which can then be found even as orphans."""
    # Without the last, Ray's workers write their titles over their environment.
    return dict.fromkeys([*map(_mark, folders), "SPT_NOENV"], "1")


def _mark(folder: Path) -> str:
    return f"AD_RAY_USES_{hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]}"


def end_processes(folder: Path) -> None:
    """Looks until it finds none, since one may start another before it is killed."""
    killed: set[psutil.Process] = set()
    deadline = time.monotonic() + _MOST_SECONDS_TO_WAIT
    while time.monotonic() < deadline:
        if not (alive := set(filter(_is_alive, killed | _users(folder)))):
            break
        for process in alive:
            with suppress(psutil.Error):
                process.kill()
        killed |= alive
        time.sleep(0.02)
    psutil.wait_procs(killed, timeout=0)


def _users(folder: Path) -> set[psutil.Process]:
    mark, found = _mark(folder), set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process not in found and process.pid != os.getpid() and mark in process.environ():
                found |= {process, *process.children(recursive=True)}
    return found


def _is_alive(process: psutil.Process) -> bool:
    """An orphan's remains are the system's to clear, which can take it seconds."""
    with suppress(psutil.NoSuchProcess):
        # Its first thread can be a zombie while the others still hold its ports.
        has_ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not has_ended
    return False


def clear(folder: Path) -> None:
    end_processes(folder)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    clear(Path(sys.argv[1]))

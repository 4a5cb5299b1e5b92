"""Refuse what will not fit in memory, before the system kills the process for it."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ad_ray.errors import UserError

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller: the folder, the files of the limit and the usage, and memory.stat's prefix.
_CGROUP_VERSIONS = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_USABLE_SHARE = 0.9  # Ray kills workers before memory is quite full.


class TooLittleMemoryError(UserError):
    """The same work may succeed on a larger machine."""


def free_memory() -> int:
    """Return the bytes that are free, within the limits of this container or batch job."""
    return int(
        _USABLE_SHARE * max(0, min([psutil.virtual_memory().available, *_free_in_cgroups()]))
    )


def _free_in_cgroups() -> Iterator[int]:
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, own = line.split(":", 2)
        if controller not in _CGROUP_VERSIONS:
            continue
        mount, limit, usage, prefix = _CGROUP_VERSIONS[controller]
        group = Path(own.lstrip("/"))
        for folder in (_CGROUPS / mount / each for each in (group, *group.parents)):
            with suppress(OSError, ValueError):  # Not mounted here, or "max".
                free = int((folder / limit).read_text()) - int((folder / usage).read_text())
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                # Cached files count as used, but are given up on demand.
                yield free + sum(int(stat[f"{prefix}{n}_file"]) for n in ("active", "inactive"))


@contextmanager
def reserve_memory(size: int, purpose: str, advice: str) -> Iterator[None]:
    """Guard a block that will allocate `size` bytes, or raise `TooLittleMemoryError`.

    A machine's processes take turns at large blocks. Otherwise a sweep's trials would each find
    the same memory free, and all take it.

    Args:
        purpose: What needs the memory. It starts the error's message.
        advice: What the user can do about it. It ends the message.
    """
    with Path(__file__).open("rb") as shared:  # Locking this leaves no file behind.
        if size * (os.cpu_count() or 1) > free_memory():
            with suppress(OSError):  # Some network disks have no locks.
                fcntl.flock(shared, fcntl.LOCK_EX)
        _require(size, free_memory(), "memory", purpose, advice)
        yield


def require_temporary_space(size: int, purpose: str, advice: str) -> None:
    """Raise `TooLittleMemoryError` unless a temporary file of `size` bytes would fit."""
    folder = Path(tempfile.gettempdir()).resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.is_relative_to(m.mountpoint)]
    mounts.sort(key=lambda mount: len(mount.mountpoint))
    free = shutil.disk_usage(folder).free
    if mounts and mounts[-1].fstype == "tmpfs":  # Its files are in memory.
        free = min(free, free_memory())
    advice = f"Set TMPDIR to a folder on a larger disk. {advice}"
    _require(size, free, f"space in {folder}", purpose, advice)


def _require(size: int, free: int, what: str, purpose: str, advice: str) -> None:
    if size > free:
        raise TooLittleMemoryError(
            f"{purpose} needs {_amount(size)} of {what}, and {_amount(free)} is free. {advice}"
        )


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"

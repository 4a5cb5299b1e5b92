"""A request's body: in memory if it is small, and otherwise in a temporary file with no name."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile

MOST_BYTES_IN_MEMORY = 2**21


class Body:
    """The gate writes it, and closes it when the request ends. Any thread may read it."""

    def __init__(self) -> None:
        self.size, self.is_on_disk, self._lock = 0, False, threading.Lock()
        self._file = SpooledTemporaryFile()  # noqa: SIM115

    def move_to_disk(self) -> None:
        """Keep it in a file from now on. The system frees that even if this process is killed."""
        self._file.rollover()
        self.is_on_disk = True

    def append(self, chunk: bytes) -> None:
        """Add to the end, before anything is read. Raises OSError if the disk is full."""
        self._file.write(chunk)
        self._file.flush()
        self.size += len(chunk)

    def read(self, start: int, count: int) -> bytes:
        """Return up to `count` bytes. Once closed it raises, which ends work that nobody awaits."""
        with self._lock:
            self._file.seek(start)
            return self._file.read(count)

    def close(self) -> None:
        """Free its memory or its disk space."""
        with self._lock, suppress(OSError):  # A full disk would refuse the last bytes again.
            self._file.close()


@dataclass(frozen=True, slots=True)
class Part:
    """A range of a body's bytes: one uploaded file."""

    body: Body
    start: int
    size: int

    def read(self, most: int, offset: int = 0) -> bytes:
        """Return up to `most` of the file's bytes, from `offset` on."""
        offset = min(offset, self.size)
        return self.body.read(self.start + offset, min(most, self.size - offset))

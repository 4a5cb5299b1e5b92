"""One command at a time in a folder. A lock does not outlive its command, even a killed one."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import BaseFileLock, FileLock, Timeout

from ad_ray.errors import StorageError, UserError
from ad_ray.s3 import S3Path
from ad_ray.storage import Location

RENEWAL_SECONDS = 2.0
_MISSED_RENEWALS = 5


@contextmanager
def locked(folder: Location) -> Iterator[None]:
    file = folder / ".lock"
    if isinstance(file, S3Path):
        lock: _Lease | BaseFileLock = _Lease(file)
    else:
        file.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(file, blocking=False)
    try:
        lock.acquire()
    except (Timeout, FileExistsError) as error:
        raise UserError(f"Another ad-ray command is using {folder}; wait for it.") from error
    try:
        yield
    finally:
        lock.release()


class _Lease:
    """S3 has no locks, so the holder keeps rewriting an object. One that stops changing is free."""

    def __init__(self, file: S3Path) -> None:
        self._file, self._etag, self._owner = file, "", uuid.uuid4().bytes
        self._released = threading.Event()
        self._renewing = threading.Thread(target=self._renew, daemon=True)

    def _write(self, **condition: str) -> None:
        try:
            self._etag = self._file.put(self._owner + uuid.uuid4().bytes, **condition)
        except FileExistsError:
            # When a write lands but its reply is lost, the next one fails against our own.
            etag = self._file.etag()
            if not self._file.read_bytes().startswith(self._owner):
                raise
            self._etag = etag

    def acquire(self) -> None:
        try:
            self._write(IfNoneMatch="*")
        except (FileExistsError, FileNotFoundError):
            try:
                self._write(IfMatch=self._watch())
            except FileNotFoundError:  # Its holder has just finished.
                self._write(IfNoneMatch="*")
        self._renewing.start()

    def _watch(self) -> str:
        found = self._file.etag()
        for _ in range(_MISSED_RENEWALS):
            time.sleep(RENEWAL_SECONDS)
            if self._file.etag() != found:
                raise FileExistsError
        return found

    def _renew(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS):
            try:
                self._write(IfMatch=self._etag)
            except (FileExistsError, FileNotFoundError):
                return  # Another command took over during an outage. Its settings must be ours.
            except StorageError:
                continue  # The command's own writes will report it.

    def release(self) -> None:
        self._released.set()
        self._renewing.join()
        with suppress(StorageError, FileNotFoundError):
            if self._file.etag() == self._etag:
                self._file.unlink()

"""One command at a time in a folder. A lock does not outlive its command, even a killed one."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

from filelock import FileLock, Timeout

from ad_ray.errors import StorageError, UserError
from ad_ray.s3 import S3Path, UnsupportedRequestError, guarded
from ad_ray.storage import Location

RENEWAL_SECONDS = 2.0
_NAME = ".lock"
# A holder stops before another command takes over, so that its last upload has time to arrive.
_MISSED_BEFORE_STOPPING, _MISSED_BEFORE_TAKEOVER = 10, 15
_REQUEST_SECONDS = 5  # One request that hangs must not use up the lease.


class LostLockError(StorageError):
    """Another command may be writing to the folder."""


@contextmanager
def locked(folder: Location) -> Iterator[None]:
    """Hold the folder's lock for the block, or raise `UserError` if another command has it."""
    file = folder / _NAME
    with ExitStack() as held:
        try:
            if isinstance(file, S3Path):
                held.enter_context(_Lease(file).held())
            else:
                file.parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(file, blocking=False))
        except (Timeout, FileExistsError) as error:
            raise UserError(f"Another ad-ray command is using {folder}; wait for it.") from error
        yield


@dataclass(frozen=True)
class _LeaseCheck:
    """Made before each write, by the driver and its workers alike. It needs only the store."""

    url: str  # Not a path, which would be pickled with this check inside it.
    owner: bytes
    most_age: float
    renewal_seconds: float

    def __call__(self, target: S3Path) -> None:
        file = replace(S3Path.parse(self.url), timeout=_REQUEST_SECONDS)
        # After an outage in which nobody took over, the next renewal lets the command go on.
        for _ in range(_MISSED_BEFORE_STOPPING):
            try:
                content, age = file.read_with_age()
            except FileNotFoundError:
                raise _lost(file, "the lock has been removed") from None
            if not content.startswith(self.owner):
                raise _lost(file, "another command has taken it over")
            if age <= self.most_age or target.name == _NAME:
                return
            time.sleep(self.renewal_seconds)
        raise _lost(file, f"it could not be renewed for {age:.0f} seconds")


def _lost(file: S3Path, cause: str) -> LostLockError:
    return LostLockError(
        f"This command has lost its lock on {file.parent}, and has stopped writing: {cause}. "
        "Finished work is kept. Once no other command uses the folder, run this one again."
    )


class _Lease:
    """S3 has no locks, so the holder keeps rewriting an object. One that stops changing is free."""

    def __init__(self, file: S3Path) -> None:
        self._folder, self._file = file.parent, replace(file, timeout=_REQUEST_SECONDS)
        self._etag, self._owner = "", uuid.uuid4().bytes
        self._takes_conditions = True
        self._released = threading.Event()

    @contextmanager
    def held(self) -> Iterator[None]:
        content, age = self._acquire()
        if not content.startswith(self._owner):
            raise FileExistsError
        # A new lock's age is not zero where a store's servers have different clocks.
        most_age = age + _MISSED_BEFORE_STOPPING * RENEWAL_SECONDS
        check = _LeaseCheck(str(self._file), self._owner, most_age, RENEWAL_SECONDS)
        renewing = threading.Thread(target=self._renew, daemon=True)
        # The lock is in the folder, so renewing and removing it are checked as any write is.
        with guarded(self._folder, check):
            renewing.start()
            try:
                yield
            finally:
                self._released.set()
                renewing.join()
                with suppress(StorageError, FileNotFoundError):
                    self._file.unlink()

    def _acquire(self) -> tuple[bytes, float]:
        """The lock's content and age, once every command that tried with us has written it."""
        try:
            condition = {"IfMatch": self._watch()}
            self._write(**condition)
        except FileNotFoundError:  # There is no holder, or it has just finished.
            condition = {"IfNoneMatch": "*"}
            self._write(**condition)
        try:
            self._put(**condition)  # A store that honours the condition refuses it this time.
        except FileExistsError:
            return self._file.read_with_age()
        # Fischer's algorithm: of those who found the lock free, the last to write it holds it.
        time.sleep(RENEWAL_SECONDS)
        return self._file.read_with_age()

    def _put(self, **condition: str) -> None:
        content = self._owner + uuid.uuid4().bytes
        if self._takes_conditions:
            try:
                self._etag = self._file.put(content, **condition)
                return
            except UnsupportedRequestError:
                self._takes_conditions = False
        self._etag = self._file.put(content)

    def _write(self, **condition: str) -> None:
        try:
            self._put(**condition)
        except FileExistsError:
            # When a write lands but its reply is lost, the next one fails against our own.
            etag = self._file.etag()
            if not self._file.read_bytes().startswith(self._owner):
                raise
            self._etag = etag

    def _watch(self) -> str:
        found = self._file.etag()
        for _ in range(_MISSED_BEFORE_TAKEOVER):
            time.sleep(RENEWAL_SECONDS)
            if self._file.etag() != found:
                raise FileExistsError
        return found

    def _renew(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS):
            try:
                self._write(IfMatch=self._etag)
            except (LostLockError, FileExistsError, FileNotFoundError):
                return  # The command's next write will report it.
            except StorageError:
                continue

"""Objects on S3, through boto3's usual credentials and endpoint settings."""

import base64
import errno
import hashlib
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path
from typing import Any

from ad_ray.errors import StorageError

SCHEME = "s3://"
CONNECTIONS = 16
_ATTEMPTS = 4
_LOST_A_RACE = ("PreconditionFailed", "ConditionalRequestConflict")
_MD5_KEY = "ad-ray-md5"  # Not the ETag, which is no MD5 under some kinds of encryption.

Guard = Callable[["S3Path"], object]  # Raises if this file must not be written or deleted.

_guarded_folders: list[tuple["S3Path", Guard]] = []
_being_written: ContextVar["S3Path"] = ContextVar("being_written")


class UnsupportedRequestError(StorageError):
    """The store lacks a feature of AWS's."""


class _AccessDeniedError(StorageError):
    pass


_KINDS = {
    "AccessDenied": _AccessDeniedError,
    "403": _AccessDeniedError,  # The reply to a HEAD request has no code.
    "NotImplemented": UnsupportedRequestError,
}


@contextmanager
def guarded(folder: "S3Path", guard: Guard) -> Iterator[None]:
    """Calls `guard` before each write below `folder`, also in workers that are sent its paths."""
    _guarded_folders.append((folder, guard))
    try:
        yield
    finally:
        _guarded_folders.remove((folder, guard))


def _call_guards(**_: object) -> None:
    file = _being_written.get()
    for guard in file._every_guard():
        guard(file)


@cache
def _client(timeout: float) -> Any:
    import boto3
    from botocore.config import Config

    config = Config(
        connect_timeout=min(10, timeout),
        read_timeout=timeout,
        retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
        max_pool_connections=CONNECTIONS + 1,
        # Many stores reject boto3's CRC32 headers and trailers. MD5 takes their place.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        client = boto3.Session().client("s3", config=config)
    except ValueError:
        raise StorageError("S3's endpoint must be a URL, with its http:// or https://.") from None
    # Before every attempt, since a retry may come long after the first.
    for operation in ("PutObject", "DeleteObject"):
        client.meta.events.register(f"before-send.s3.{operation}", _call_guards)
    return client


def _md5(content: bytes) -> str:
    return base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()


def _transfer_errors() -> tuple[type[Exception], ...]:
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError
    from urllib3.exceptions import HTTPError

    return Boto3Error, BotoCoreError, HTTPError


@dataclass(frozen=True)
class S3Path:
    """The part of `pathlib.Path` that ad_ray uses. It holds no credentials."""

    bucket: str
    key: str
    guards: tuple[Guard, ...] = field(default=(), compare=False, repr=False)  # Another process's.
    timeout: float = field(default=60, compare=False, repr=False)  # Seconds without a reply.

    @classmethod
    def parse(cls, url: str) -> "S3Path":
        bucket, _, key = url.removeprefix(SCHEME).partition("/")
        return cls(bucket, key.rstrip("/"))

    def __str__(self) -> str:
        return f"{SCHEME}{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> "S3Path":
        return replace(self, key=self._prefix + name)

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Path, (self.bucket, self.key, self._every_guard(), self.timeout)

    def _every_guard(self) -> tuple[Guard, ...]:
        return self.guards + tuple(
            guard
            for folder, guard in tuple(_guarded_folders)
            if folder.bucket == self.bucket and self._prefix.startswith(folder._prefix)
        )

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def parent(self) -> "S3Path":
        return replace(self, key=posixpath.dirname(self.key))

    def absolute(self) -> "S3Path":
        return self

    resolve = absolute

    def _first_key(self, prefix: str) -> str | None:
        # Not a HEAD request, whose reply cannot tell a missing bucket from a missing key.
        with self._explained() as client:
            return next(self._keys(client, prefix, page_size=1), None)

    def _keys(self, client: Any, prefix: str, page_size: int = 1000) -> Iterator[str]:
        """A page may be empty, and yet not the last."""
        pages = client.get_paginator("list_objects_v2").paginate(
            Bucket=self.bucket, Prefix=prefix, PaginationConfig={"PageSize": page_size}
        )
        return (entry["Key"] for page in pages for entry in page.get("Contents", ()))

    def is_file(self) -> bool:
        try:
            return self._first_key(self.key) == self.key
        except _AccessDeniedError:
            if self._is_readable():
                return True
            # A policy on `scans/*` allows a listing only with the slash: this is that folder.
            self._first_key(self._prefix)
            return False

    def is_dir(self) -> bool:
        try:
            return self._first_key(self._prefix) is not None
        except _AccessDeniedError:
            if self._is_readable():
                return False
            raise

    def _is_readable(self) -> bool:
        """A policy may grant one file, and no listing."""
        with suppress(_AccessDeniedError, FileNotFoundError):
            return bool(self.key and self.etag())
        return False

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def walk(self) -> Iterator[str]:
        """The relative paths of all files below this folder."""
        with self._explained() as client:
            keys = self._keys(client, self._prefix)
            # Consoles make an empty object for each folder.
            yield from (key.removeprefix(self._prefix) for key in keys if not key.endswith("/"))

    def read_bytes(self, most: int | None = None) -> bytes:
        return self._get(most)[0]

    def read_with_age(self) -> tuple[bytes, float]:
        """The age is in whole seconds and by the store's clock, so every node finds the same."""
        content, reply = self._get(None)
        now, then = reply["ResponseMetadata"]["HTTPHeaders"].get("date"), reply.get("LastModified")
        return content, (parsedate_to_datetime(now) - then).total_seconds() if now and then else 0

    def _get(self, most: int | None) -> tuple[bytes, dict[str, Any]]:
        with self._reading() as client:
            for attempts_left in reversed(range(_ATTEMPTS)):
                reply = client.get_object(Bucket=self.bucket, Key=self.key)
                try:
                    if most is not None and reply["ContentLength"] > most:
                        return reply["Body"].read(most), reply
                    content, md5 = reply["Body"].read(), reply["Metadata"].get(_MD5_KEY)
                    if not md5 or md5 == _md5(content):
                        return content, reply
                except _transfer_errors():  # boto3 retries a request, but not a broken-off body.
                    if not attempts_left:
                        raise
                finally:
                    reply["Body"].close()
        raise StorageError(
            f"{self} is damaged: its checksum is not the one it was written with. "
            "Restore it, or delete it and repeat the command that wrote it."
        )

    def download(self, file: Path) -> None:
        with self._reading() as client:
            client.download_file(self.bucket, self.key, str(file))

    def put(self, content: bytes, **conditions: str) -> str:
        """Atomic. Returns the ETag; raises FileExistsError if an `If…` condition fails."""
        md5 = _md5(content)
        upload = {"Body": content, "ContentMD5": md5, "Metadata": {_MD5_KEY: md5}, **conditions}
        with self._writing() as client:
            return client.put_object(Bucket=self.bucket, Key=self.key, **upload)["ETag"]

    def etag(self) -> str:
        with self._reading() as client:
            return client.head_object(Bucket=self.bucket, Key=self.key)["ETag"]

    def unlink(self, missing_ok: bool = True) -> None:
        with self._writing() as client:
            client.delete_object(Bucket=self.bucket, Key=self.key)

    @contextmanager
    def _reading(self) -> Iterator[Any]:
        try:
            with self._explained() as client:
                yield client
        except _AccessDeniedError:
            # S3 says this of a missing key too, unless the user may list the whole bucket.
            if self._first_key(self.key) == self.key:
                raise
            raise self._missing() from None

    @contextmanager
    def _writing(self) -> Iterator[Any]:
        before = _being_written.set(self)
        try:
            with self._explained() as client:
                yield client
        finally:
            _being_written.reset(before)

    def _missing(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, "No such object", str(self))

    @contextmanager
    def _explained(self) -> Iterator[Any]:
        from botocore.exceptions import ClientError, HTTPClientError

        try:
            yield _client(self.timeout)
        except ClientError as error:
            # Only the code: a server's own message may quote the access key.
            code = error.response["Error"]["Code"]
            if code in ("NoSuchKey", "404"):
                raise self._missing() from None
            if code in _LOST_A_RACE:
                raise FileExistsError(errno.EEXIST, "Written by someone else", str(self)) from None
            if code == "NoSuchBucket":
                raise StorageError(f"There is no bucket {self.bucket}, for {self}.") from None
            if code == "BadDigest":
                raise StorageError(f"{self} was damaged on its way to S3; try again.") from None
            refused = error.response["ResponseMetadata"]["HTTPStatusCode"] in (400, 401, 403)
            advice = " Check the credentials, and what they may do there." * refused
            kind = _KINDS.get(code, StorageError)
            raise kind(f"S3 answered {code} for {self}.{advice}") from None
        except _transfer_errors() as error:
            cause = " ".join(str(error).split())[:200]
            if type(error) is HTTPClientError:  # It quotes the header that could not be sent.
                cause = "the request cannot be sent. A credential may end in a line break."
            raise StorageError(f"Cannot use {self}: {cause}") from None

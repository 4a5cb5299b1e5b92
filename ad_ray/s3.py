"""Objects on S3, through boto3's usual credentials and endpoint settings."""

import errno
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ad_ray.errors import StorageError

SCHEME = "s3://"
CONNECTIONS = 16
_ATTEMPTS = 4
_LOST_A_RACE = ("PreconditionFailed", "ConditionalRequestConflict")


@cache
def _client() -> Any:
    import boto3
    from botocore.config import Config

    retries = {"mode": "standard", "total_max_attempts": _ATTEMPTS}
    config = Config(connect_timeout=10, retries=retries, max_pool_connections=CONNECTIONS + 1)
    try:
        return boto3.Session().client("s3", config=config)
    except ValueError:
        raise StorageError("S3's endpoint must be a URL, with its http:// or https://.") from None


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

    @classmethod
    def parse(cls, url: str) -> "S3Path":
        bucket, _, key = url.removeprefix(SCHEME).partition("/")
        return cls(bucket, key.rstrip("/"))

    def __str__(self) -> str:
        return f"{SCHEME}{self.bucket}/{self.key}"

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(self.bucket, self._prefix + name)

    @property
    def _prefix(self) -> str:
        return f"{self.key}/" if self.key else ""

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def parent(self) -> "S3Path":
        return S3Path(self.bucket, posixpath.dirname(self.key))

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
        return self._first_key(self.key) == self.key

    def is_dir(self) -> bool:
        return self._first_key(self._prefix) is not None

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def walk(self) -> Iterator[str]:
        """The relative paths of all files below this folder."""
        with self._explained() as client:
            keys = self._keys(client, self._prefix)
            # Consoles make an empty object for each folder.
            yield from (key.removeprefix(self._prefix) for key in keys if not key.endswith("/"))

    def read_bytes(self, most: int | None = None) -> bytes:
        attempts = _ATTEMPTS
        with self._explained() as client:
            while True:
                reply = client.get_object(Bucket=self.bucket, Key=self.key)
                try:
                    return reply["Body"].read(
                        most if reply["ContentLength"] > (most or 0) else None
                    )
                except (
                    _transfer_errors()
                ):  # boto3 retries a request, but not a body that breaks off.
                    if not (attempts := attempts - 1):
                        raise
                finally:
                    reply["Body"].close()

    def download(self, file: Path) -> None:
        with self._explained() as client:
            client.download_file(self.bucket, self.key, str(file))

    def put(self, content: bytes, **conditions: str) -> str:
        """Atomic. Returns the ETag; raises FileExistsError if an `If…` condition fails."""
        with self._explained() as client:
            reply = client.put_object(Bucket=self.bucket, Key=self.key, Body=content, **conditions)
        return reply["ETag"]

    def etag(self) -> str:
        with self._explained() as client:
            return client.head_object(Bucket=self.bucket, Key=self.key)["ETag"]

    def unlink(self, missing_ok: bool = True) -> None:
        with self._explained() as client:
            client.delete_object(Bucket=self.bucket, Key=self.key)

    @contextmanager
    def _explained(self) -> Iterator[Any]:
        from botocore.exceptions import ClientError, HTTPClientError

        try:
            yield _client()
        except ClientError as error:
            # Only the code: a server's own message may quote the access key.
            code = error.response["Error"]["Code"]
            if code in ("NoSuchKey", "404"):
                raise FileNotFoundError(errno.ENOENT, "No such object", str(self)) from None
            if code in _LOST_A_RACE:
                raise FileExistsError(errno.EEXIST, "Written by someone else", str(self)) from None
            if code == "NoSuchBucket":
                raise StorageError(f"There is no bucket {self.bucket}, for {self}.") from None
            refused = error.response["ResponseMetadata"]["HTTPStatusCode"] in (400, 401, 403)
            advice = " Check the credentials, and what they may do there." * refused
            raise StorageError(f"S3 answered {code} for {self}.{advice}") from None
        except _transfer_errors() as error:
            cause = " ".join(str(error).split())[:200]
            if type(error) is HTTPClientError:  # It quotes the header that could not be sent.
                cause = "the request cannot be sent. A credential may end in a line break."
            raise StorageError(f"Cannot use {self}: {cause}") from None

"""Objects on S3, through boto3's usual credentials, endpoint settings and retries."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ad_ray.errors import UserError

_SCHEME = "s3://"


def is_url(location: object) -> bool:
    return str(location).startswith(_SCHEME)


@cache
def _client() -> Any:
    import boto3
    from botocore.config import Config

    return boto3.client("s3", config=Config(connect_timeout=10, retries={"mode": "standard"}))


def _split(url: str) -> dict[str, str]:
    bucket, _, key = url.removeprefix(_SCHEME).partition("/")
    return {"Bucket": bucket, "Key": key}


@contextmanager
def _explained(url: str) -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        # Only the code: a server's own message may quote the access key.
        code = error.response["Error"]["Code"]
        if code == "NoSuchKey":
            raise FileNotFoundError(2, "No such object", url) from None
        if code == "NoSuchBucket":
            raise UserError(f"There is no bucket {_split(url)['Bucket']}, for {url}.") from None
        raise UserError(
            f"S3 refused {url} ({code}). Check the credentials and what they may do there."
        ) from None
    except BotoCoreError as error:
        raise UserError(f"Cannot use {url}: {' '.join(str(error).split())}") from None


def read(url: str) -> bytes:
    with _explained(url):
        return _client().get_object(**_split(url))["Body"].read()

"""What the middlewares and routes share: a request's route, and the form of a refusal."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Scope

from ad_ray.errors import TooLargeError, UnsupportedFormatError, UserError

_STATUS: dict[type, int] = {TooLargeError: 413, UnsupportedFormatError: 415}


def busy() -> HTTPException:
    """Make the refusal for a server that is full."""
    return HTTPException(429, "The server is full; try again shortly.", {"Retry-After": "1"})


def as_json(error: HTTPException) -> JSONResponse:
    """Turn a refusal into its JSON reply. Its detail is the cause, or else the whole reply."""
    reply = error.detail if isinstance(error.detail, dict) else {"error": error.detail}
    return JSONResponse(reply, error.status_code, error.headers)


@contextmanager
def refusing(file: int | None = None) -> Iterator[None]:
    """Turn a UserError into a refusal, of the file at this position or else of the request."""
    try:
        yield
    except UserError as error:
        cause = str(error) if file is None else f"File {file + 1}: {error}."
        raise HTTPException(_STATUS.get(type(error), 422), cause) from error


def route_of(scope: Scope) -> str:
    """Return a request's path, without the prefix that the app is mounted under."""
    return str(scope["path"]).removeprefix(scope.get("root_path", "")) or "/"

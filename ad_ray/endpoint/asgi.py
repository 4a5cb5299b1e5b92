"""What the middlewares share: a request's route, and the form of a refusal."""

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Scope


def busy() -> HTTPException:
    """Make the refusal for a server that is full."""
    return HTTPException(429, "The server is full; try again shortly.", {"Retry-After": "1"})


def as_json(error: HTTPException) -> JSONResponse:
    """Turn a refusal into its JSON reply."""
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


def route_of(scope: Scope) -> str:
    """Return a request's path, without the prefix that the app is mounted under."""
    return str(scope["path"]).removeprefix(scope.get("root_path", "")) or "/"

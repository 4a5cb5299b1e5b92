"""What the middlewares share: a request's route, and the form of a refusal."""

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import Scope


def busy() -> HTTPException:
    return HTTPException(429, "The server is full; try again shortly.", {"Retry-After": "1"})


def as_json(error: HTTPException) -> JSONResponse:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


def route_of(scope: Scope) -> str:
    return str(scope["path"]).removeprefix(scope.get("root_path", "")) or "/"

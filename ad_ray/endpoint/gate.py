"""Who may ask, how much they may send, and how many may wait. It runs before any parsing."""

import asyncio
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ad_ray.data.limits import MAX_FILE_BYTES, MAX_SLICES_A_REQUEST
from ad_ray.endpoint.api_key import key_from_environment, presents
from ad_ray.endpoint.asgi import as_json, busy, route_of
from ad_ray.endpoint.local_only import LocalOnlyInProxy


@dataclass(frozen=True)
class Limits:
    """What one replica accepts, holds in memory, and waits for."""

    body_bytes: int = MAX_FILE_BYTES
    files: int = MAX_SLICES_A_REQUEST  # The most files, and the most slices in them.
    pixels: int = 2**28  # Of all a request's files together.
    requests: int = 64  # Those whose bodies have arrived, so that slow senders block nobody.
    held_bytes: int = 4 * MAX_FILE_BYTES
    decoded_bytes: int = 2**29  # Scans being decoded, and slices that wait for their answer.
    upload_seconds: float = 60
    queue_seconds: float = 20
    answer_seconds: float = 60  # The wait included.


# Serve's proxy stands before every replica, and holds each body that waits for one.
PROXY_LIMITS = Limits(requests=512, held_bytes=16 * MAX_FILE_BYTES)


class Gate:
    """ASGI middleware that checks the API key, and reads each body within the limits."""

    def __init__(self, app: ASGIApp, limits: Limits, key: bytes | None = None) -> None:
        self.app, self.limits, self.key = app, limits, key
        self._requests = self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        held = 0

        def require_room(size: int) -> None:
            if size > self.limits.body_bytes:
                limit = self.limits.body_bytes >> 20
                raise HTTPException(413, f"The request is larger than {limit} MiB.")
            no_room = self._held_bytes - held + size > self.limits.held_bytes
            # A request with no body, such as a health check, gets through a full queue.
            if size > held and (no_room or self._requests >= self.limits.requests):
                raise busy()

        try:
            request, body = Request(scope, receive), bytearray()
            self._require_key(route_of(scope), request.headers)
            require_room(int(request.headers.get("content-length", 0)))
            async with asyncio.timeout(self.limits.upload_seconds):
                async for chunk in request.stream():
                    require_room(held + len(chunk))
                    held, self._held_bytes = held + len(chunk), self._held_bytes + len(chunk)
                    body += chunk
        except HTTPException as error:
            await as_json(error)(scope, receive, send)
        except TimeoutError:
            late = f"The upload took more than {self.limits.upload_seconds:g} seconds."
            await as_json(HTTPException(408, late))(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            await self._admit(scope, body, receive, send)
        finally:
            self._held_bytes -= held

    def _require_key(self, route: str, headers: Headers) -> None:
        """The page, the docs and the health check say nothing about the model, and stay open."""
        if self.key and route.startswith(("/v1", "/metrics")) and not presents(headers, self.key):
            how = "This endpoint needs its API key, as the header `Authorization: Bearer KEY`."
            raise HTTPException(401, how, {"WWW-Authenticate": "Bearer"})

    async def _admit(self, scope: Scope, body: bytearray, receive: Receive, send: Send) -> None:
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]
        body.clear()

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        self._requests += 1
        try:
            await self.app(scope, replay, send)
        finally:
            self._requests -= 1


def proxy_middlewares() -> list[Middleware]:
    """Make the middlewares for Serve's proxy, which has no limit of its own on a body.

    RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH names this function.
    """
    local_only = [] if key_from_environment() else [Middleware(LocalOnlyInProxy)]
    return [Middleware(Gate, PROXY_LIMITS), *local_only]

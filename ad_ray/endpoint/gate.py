"""Who may ask, how much they may send, and how many may wait. It runs before any parsing."""

import asyncio
import weakref

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ad_ray.endpoint.api_key import key_from_environment, presents
from ad_ray.endpoint.asgi import as_json, busy, route_of
from ad_ray.endpoint.body import MOST_BYTES_IN_MEMORY, Body
from ad_ray.endpoint.limits import PROXY_LIMITS, Limits
from ad_ray.endpoint.local_only import LocalOnlyInProxy

BODY = "ad_ray.body"  # The key of a request's `Body` in its scope.
_CHUNK_BYTES, _CHUNKS_IN_TRANSIT = 2**19, 4


class Gate:
    """ASGI middleware that checks the API key, and reads each body within the limits."""

    def __init__(self, app: ASGIApp, limits: Limits, key: bytes | None = None) -> None:
        self.app, self.limits, self.key = app, limits, key
        self._requests = 0
        self._memory, self._disk = _Space(limits.held_bytes), _Space(limits.spooled_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, body = Request(scope, receive), Body()
        try:
            self._require_key(route_of(scope), request.headers)
            await self._read(request, body)
        except HTTPException as error:
            await as_json(error)(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            self._requests += 1
            try:
                await self._pass_on(body, scope, receive, send)
            finally:
                self._requests -= 1
        finally:
            body.close()
            self._memory.release(body)
            self._disk.release(body)

    def _require_key(self, route: str, headers: Headers) -> None:
        """The page, the docs and the health check say nothing about the model, and stay open."""
        if self.key and route.startswith(("/v1", "/metrics")) and not presents(headers, self.key):
            how = "This endpoint needs its API key, as the header `Authorization: Bearer KEY`."
            raise HTTPException(401, how, {"WWW-Authenticate": "Bearer"})

    async def _read(self, request: Request, body: Body) -> None:
        limits, declared = self.limits, int(request.headers.get("content-length", 0))
        self._require_room(body, declared)
        now = asyncio.get_running_loop().time
        deadline = now() + limits.upload_seconds
        try:
            async with asyncio.timeout_at(deadline) as timeout:
                async for chunk in request.stream():
                    size = body.size + len(chunk)
                    self._require_room(body, size)
                    if max(size, declared) > MOST_BYTES_IN_MEMORY:
                        self._memory.release(body)
                        self._disk.hold(body, size)
                        earned = deadline + size / limits.upload_bytes_a_second
                        timeout.reschedule(min(earned, now() + limits.upload_seconds))
                        body.move_to_disk()
                    else:
                        self._memory.hold(body, size)
                    # Not in a thread: Serve would go on queueing chunks in memory meanwhile.
                    body.append(chunk)
        except TimeoutError as error:
            late = f"The upload was too slow, and took over {limits.upload_seconds:g} seconds."
            raise HTTPException(408, late) from error
        except OSError as error:
            full = f"The server cannot store the upload ({error.strerror})."
            raise HTTPException(507, full) from error

    def _require_room(self, body: Body, size: int) -> None:
        if size > self.limits.body_bytes:
            limit = self.limits.body_bytes >> 20
            raise HTTPException(413, f"The request is larger than {limit:,} MiB.")
        space = self._disk if size > MOST_BYTES_IN_MEMORY or body.is_on_disk else self._memory
        is_full = self._requests >= self.limits.requests or not space.fits(body, size)
        # A request with no body, such as a health check, gets through a full queue.
        if is_full and size > body.size:
            raise busy()

    async def _pass_on(self, body: Body, scope: Scope, receive: Receive, send: Send) -> None:
        await self.app({**scope, BODY: body}, receive, send)


class _Space:
    """The bytes that bodies take up, in memory or on disk."""

    def __init__(self, limit: int) -> None:
        self._free = limit
        self._held: dict[Body, int] = {}

    def fits(self, body: Body, size: int) -> bool:
        return size <= self._free + self._held.get(body, 0)

    def hold(self, body: Body, size: int) -> None:
        self.release(body)
        self._free, self._held[body] = self._free - size, size

    def release(self, body: Body) -> None:
        self._free += self._held.pop(body, 0)


class ProxyGate(Gate):
    """The gate in Serve's proxy, which sends each body on to a replica.

    The proxy queues all that it can receive, until a replica fetches it. So it is given
    another chunk only when it has let go of an earlier one.
    """

    def __init__(self, app: ASGIApp) -> None:
        super().__init__(app, PROXY_LIMITS)

    async def _pass_on(self, body: Body, scope: Scope, receive: Receive, send: Send) -> None:
        starts = iter(range(0, body.size or 1, _CHUNK_BYTES))
        room = asyncio.Semaphore(_CHUNKS_IN_TRANSIT)
        loop = asyncio.get_running_loop()

        async def replay() -> Message:
            if (start := next(starts, None)) is None:
                return await receive()
            await room.acquire()
            chunk, more = body.read(start, _CHUNK_BYTES), start + _CHUNK_BYTES < body.size
            message = _Chunk(type="http.request", body=chunk, more_body=more)
            if more:
                weakref.finalize(message, loop.call_soon_threadsafe, room.release).atexit = False
            return message

        await self.app(scope, replay, send)


class _Chunk(dict[str, object]):
    """Unlike a plain dict, it can be watched with a weak reference."""

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


def proxy_middlewares() -> list[Middleware]:
    """Make the middlewares for Serve's proxy, which has no limit of its own on a body.

    RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH names this function.
    """
    local_only = [] if key_from_environment() else [Middleware(LocalOnlyInProxy)]
    return [Middleware(ProxyGate), *local_only]

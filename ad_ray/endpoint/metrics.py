"""Prometheus metrics. They hold routes, statuses and times, and nothing about any scan."""

import time
from typing import NamedTuple, Protocol

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ad_ray.endpoint.asgi import route_of

_ROUTES = ("/v1/predict", "/v1/explain", "/v1/slices", "/v1/model", "/healthz", "/metrics", "/")
_SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Reply(NamedTuple):
    """What is recorded of one reply."""

    route: str
    status: int
    seconds: float


class Meter(Protocol):
    """Records replies, and gives their totals in Prometheus's text format."""

    def record(self, reply: Reply) -> None: ...

    async def exposition(self) -> bytes: ...


class Totals:
    """A `Meter` that counts within this process."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._count = Counter(
            "ad_ray_requests", "Replies sent.", ["route", "status"], registry=self._registry
        )
        self._seconds = Histogram(
            "ad_ray_request_seconds",
            "From a request's headers to its reply.",
            ["route"],
            buckets=_SECONDS,
            registry=self._registry,
        )

    def record(self, *replies: Reply) -> None:
        for route, status, seconds in replies:
            self._count.labels(route, status).inc()
            self._seconds.labels(route).observe(seconds)

    async def exposition(self) -> bytes:
        return generate_latest(self._registry)


class Metered:
    """ASGI middleware that records every reply in a `Meter`."""

    def __init__(self, app: ASGIApp, meter: Meter) -> None:
        self.app, self.meter = app, meter

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        # Any other path is a user's text, and may be a file's name.
        route = route if (route := route_of(scope)) in _ROUTES else "other"
        started, status = time.perf_counter(), 499  # As in nginx: the client left first.

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, note_status)
        except Exception:
            status = 500
            raise
        finally:
            self.meter.record(Reply(route, status, time.perf_counter() - started))

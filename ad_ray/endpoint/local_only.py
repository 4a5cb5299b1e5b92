"""Without a key, keeps other sites' pages from using the endpoint through the user's browser."""

from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from ad_ray.endpoint.api_key import VARIABLE, is_loopback
from ad_ray.endpoint.asgi import as_json, route_of

_REFUSAL = (
    "Without an API key, this endpoint answers only at localhost or a loopback address, and no "
    f"web page but its own. To use it under another name, set {VARIABLE}."
)


def is_local(headers: Headers) -> bool:
    """Tell whether a request is addressed to loopback, and comes from no other site's page.

    Any port will do, since SSH may forward another one.
    """
    # A page cannot set any of these headers. An <img> or a frame sends no Origin.
    from_elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if from_elsewhere and headers.get("sec-fetch-dest") != "document":  # Links may be followed.
        return False
    host = headers.get("host", "localhost").lower()  # HAProxy's health checks send none.
    if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
        return False
    with suppress(ValueError):
        return is_loopback(urlsplit(f"//{host}").hostname)
    return False


class LocalOnly:
    """ASGI middleware that refuses requests that are not local."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] == "http" and self.guards(scope)
        if guarded and not is_local(Headers(scope=scope)):
            return await as_json(HTTPException(403, _REFUSAL))(scope, receive, send)
        await self.app(scope, receive, send)

    def guards(self, scope: Scope) -> bool:
        """Tell whether this request must be local."""
        return True


class LocalOnlyInProxy(LocalOnly):
    """For the routes that Serve's proxy answers itself. It cannot know if a replica has a key."""

    def guards(self, scope: Scope) -> bool:
        return route_of(scope).startswith("/-/") and is_loopback(scope["server"][0])

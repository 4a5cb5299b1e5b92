"""Limits bodies in the proxies of a Serve that was already running when the model was deployed.

Such a Serve ignores a config's `controller_options`, and Ray has no other way to add a middleware.
"""

import os
import threading
import time
from contextlib import suppress
from typing import Any

import ray
from ray import serve
from ray.serve.context import _get_global_client
from starlette.types import ASGIApp, Receive, Scope, Send

from ad_ray.endpoint.asgi import route_of
from ad_ray.endpoint.gate import PROXY_LIMITS, Gate

_HOOK = "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"
_OUR_HOOKS = "ad_ray.endpoint.gate.proxy_middlewares", ""  # `ad-ray serve` clears it in replicas.
_SECONDS_BETWEEN_LOOKS = 5


def keep_proxies_gated() -> None:
    """Runs in a replica, which inherits the controller's environment."""
    if os.environ.get(_HOOK) in _OUR_HOOKS:
        return
    application, seen = serve.get_replica_context().app_name, set()

    def look() -> None:
        # A proxy that is starting or was lost is tried again, and must not stop the replica.
        with suppress(ray.exceptions.RayError):
            client: Any = _get_global_client()
            for proxy in ray.get(client._controller.get_proxies.remote()).values():
                with suppress(ray.exceptions.RayError):
                    if proxy not in seen:
                        ray.get(proxy.__ray_call__.remote(_add_gate, application), timeout=30)
                        seen.add(proxy)

    def watch() -> None:  # Serve adds a proxy for each new node, and replaces one that dies.
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            look()

    look()
    threading.Thread(target=watch, daemon=True).start()


class _GateFor:
    """Other applications' requests pass untouched."""

    def __init__(self, app: ASGIApp, router: Any) -> None:
        self.applications: set[str] = set()
        self._app, self._gate, self._router = app, Gate(app, PROXY_LIMITS), router

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = self._router.match_route(route_of(scope))
        is_ours = found and found[1].deployment_id.app_name in self.applications
        await (self._gate if is_ours else self._app)(scope, receive, send)


def _add_gate(proxy: Any, application: str) -> None:
    """Runs in the proxy's process, and holds for connections that are made from then on."""
    if not hasattr(proxy, "http_proxy"):  # HAProxy streams a body to the replica's own gate.
        return
    _, server = proxy._start_http_server_task.result()
    config = server.config
    if not isinstance(config.loaded_app, _GateFor):
        config.loaded_app = _GateFor(config.loaded_app, proxy.http_proxy.proxy_router)
    config.loaded_app.applications.add(application)

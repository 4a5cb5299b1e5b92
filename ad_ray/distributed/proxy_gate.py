"""Limit request bodies in the proxies of a Serve that was running before the model was deployed.

Such a Serve ignores a config's `controller_options`, and Ray has no other way to add a middleware.
"""

import os
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray import serve
from starlette.types import ASGIApp, Receive, Scope, Send

from ad_ray.distributed import ray_patches
from ad_ray.endpoint.asgi import route_of
from ad_ray.endpoint.gate import ProxyGate

# Serve's proxies load middlewares from the function that this environment variable names.
PROXY_HOOK_VARIABLE = "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"
PROXY_HOOK = "ad_ray.endpoint.gate.proxy_middlewares"
_POLL_SECONDS = 5


def keep_proxies_gated() -> None:
    """Add the gate to every proxy, now and as new ones start, unless Serve was started with it.

    Call it in a replica, which inherits the controller's environment.
    """
    # `ad-ray serve` sets the hook, and then clears it in its replicas.
    if os.environ.get(PROXY_HOOK_VARIABLE) in (PROXY_HOOK, ""):
        return
    add_gate, gated = partial(_add_gate, serve.get_replica_context().app_name), set()

    def gate_new_proxies() -> None:
        # A proxy that is starting or was lost is tried again, and must not stop the replica.
        with suppress(ray.exceptions.RayError):
            for proxy in ray_patches.serve_proxies():
                with suppress(ray.exceptions.RayError):
                    if proxy not in gated:
                        ray_patches.call_in_actor(proxy, add_gate, timeout=30)
                        gated.add(proxy)

    def poll() -> None:  # Serve adds a proxy for each new node, and replaces one that dies.
        while True:
            time.sleep(_POLL_SECONDS)
            gate_new_proxies()

    gate_new_proxies()
    threading.Thread(target=poll, daemon=True).start()


class _ApplicationGate:
    """Sends requests for `applications` through the gate, and lets all others pass untouched."""

    def __init__(self, app: ASGIApp, proxy: Any) -> None:
        self.applications: set[str] = set()
        self._app, self._gate, self._proxy = app, ProxyGate(app), proxy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_ours = ray_patches.application_at(self._proxy, route_of(scope)) in self.applications
        await (self._gate if is_ours else self._app)(scope, receive, send)


def _add_gate(application: str, proxy: Any) -> None:
    """Runs in the proxy's process, and holds for connections that are made from then on."""
    if (config := ray_patches.uvicorn_config(proxy)) is None:
        return  # HAProxy streams a body to the replica's own gate.
    if not isinstance(config.loaded_app, _ApplicationGate):
        config.loaded_app = _ApplicationGate(config.loaded_app, proxy)
    config.loaded_app.applications.add(application)

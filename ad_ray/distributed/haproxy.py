"""Serve's HAProxy mode for the embedded Ray, with every port but the endpoint's on loopback.

It takes Python's proxy out of the request path. As it comes, it also opens a metrics port and
each replica's port to the network, which a cluster needs and one machine does not.
"""

import os
import secrets
import socket
from importlib import import_module
from pathlib import Path
from typing import Any

from ad_ray.endpoint.api_key import key_from_environment
from ad_ray.endpoint.gate import Limits
from ad_ray.leftovers import environment_using

_PUBLIC_HOST = "AD_RAY_PUBLIC_HOST"
_CONFIG_CHANGES = {
    # The access log would send each URL, and so perhaps a file's name, to syslog.
    "log {{ config.log_target }} local0 info": "",
    # Under load HAProxy would reset idle connections, which a replica then holds for 90 seconds.
    "stats timeout 30s": "tune.pool-low-fd-ratio 100\ntune.pool-high-fd-ratio 100",
    # Without a section of this name, HAProxy probes the route to the machine's DNS server.
    "\ndefaults\n": "\nresolvers default\ndefaults\n",
    # A replica gets just enough requests to refuse the excess. With more, it would have no time
    # for its work, or for accepting a health check. A body must begin before it takes a place.
    "option abortonclose": "option abortonclose\noption http-buffer-request\ntimeout queue 120s\n"
    f"default-server maxconn {Limits().requests * 3 // 2}",
}

# HAProxy answers the routes under /-/ itself, so no replica sees who asks.
_HEALTH_RULES = "{{ healthz_rules|safe }}"
_LOCAL_ONLY = r"""
    acl own_route path_beg -i /-/
    acl local_host req.hdr(host) -m reg -i ^(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?$
    http-request deny if own_route { req.hdr(host) -m found } !local_host
    http-request deny if own_route { req.hdr(origin) -m found }
"""


def haproxy_environment(host: str, scratch: Path) -> dict[str, str]:
    """Ray must start with this. Serve itself is then given the loopback address."""
    # Ray's fixed ports and paths would be shared with any other server on this machine.
    first_port = 20_000 + secrets.randbelow(100) * 100
    with socket.create_server(("127.0.0.1", 0)) as probe:
        spare_port = probe.getsockname()[1]
    settings = {
        "ENABLE_HA_PROXY": 1,
        "THROUGHPUT_OPTIMIZED": 1,
        "REQUEST_PATH_LOG_BUFFER_SIZE": 1,
        "CONTROLLER_CALLBACK_IMPORT_PATH": f"{__name__}.keep_private",
        "FALLBACK_PROXY_HTTP_PORT": spare_port,
        "DIRECT_INGRESS_MIN_HTTP_PORT": first_port,
        "DIRECT_INGRESS_MAX_HTTP_PORT": first_port + 1000,
        "DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": 3,
        "HAPROXY_CONFIG_FILE_LOC": scratch / "haproxy.cfg",
        "HAPROXY_SOCKET_PATH": scratch / "admin",
        "HAPROXY_EXPORTER_SOCKET_PATH": scratch / "exporter",
        "HAPROXY_SERVER_STATE_BASE": scratch,
        "HAPROXY_SERVER_STATE_FILE": scratch / "state",
        "HAPROXY_METRICS_ENABLED": 0,
        "HAPROXY_NBTHREAD": 1,
        "HAPROXY_TIMEOUT_CLIENT_S": 90,
    }
    for_serve = {f"RAY_SERVE_{name}": str(value) for name, value in settings.items()}
    return {_PUBLIC_HOST: host, **for_serve, **environment_using(scratch)}


def keep_private() -> None:
    """Runs in Serve's controller, before it starts HAProxy's manager."""
    import ray

    controller, haproxy = _internal("controller"), _internal("haproxy")
    # The manager's class travels to its process together with these two.
    haproxy.haproxy_metrics_auth_required = lambda: True  # Moves its statistics to a Unix socket.
    haproxy.start_metrics_wsgi_server = lambda *args, **kwargs: None
    manager: Any = controller.HAProxyManager.__ray_actor_class__

    class HAProxyManager(manager):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            _configure_haproxy()
            super().__init__(*args, **kwargs)

    controller.HAProxyManager = ray.remote(num_cpus=0)(HAProxyManager)


def _configure_haproxy() -> None:
    haproxy = _internal("haproxy")
    haproxy.HAProxyConfig.frontend_host = os.environ[_PUBLIC_HOST]
    local_only = {} if key_from_environment() else {_HEALTH_RULES: _LOCAL_ONLY + _HEALTH_RULES}
    for line, ours in (_CONFIG_CHANGES | local_only).items():
        assert line in haproxy.HAPROXY_CONFIG_TEMPLATE
        haproxy.HAPROXY_CONFIG_TEMPLATE = haproxy.HAPROXY_CONFIG_TEMPLATE.replace(line, ours)


def _internal(name: str) -> Any:
    return import_module(f"ray.serve._private.{name}")

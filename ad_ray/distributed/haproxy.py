"""Serve's HAProxy mode for the embedded Ray, with every port but the endpoint's on loopback.

HAProxy replaces Serve's slower Python proxy. By default this mode also opens a metrics port and
each replica's port to the network, which a cluster needs and one machine does not.
"""

import os
import secrets
import socket
from pathlib import Path

from ad_ray.distributed import ray_patches
from ad_ray.endpoint.api_key import key_from_environment
from ad_ray.endpoint.limits import Limits
from ad_ray.leftovers import environment_using

_PUBLIC_HOST = "AD_RAY_PUBLIC_HOST"
# Pieces of Ray's configuration template, and what replaces each.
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

# HAProxy answers the routes under /-/ itself, so it must refuse what a replica would refuse.
_HEALTH_RULES = "{{ healthz_rules|safe }}"
_LOCAL_ONLY = r"""
    acl own_route path_beg -i /-/
    acl local_host req.hdr(host) -m reg -i ^(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?$
    http-request deny if own_route { req.hdr(host) -m found } !local_host
    http-request deny if own_route { req.hdr(origin) -m found }
"""


def haproxy_environment(host: str, scratch: Path) -> dict[str, str]:
    """Return the environment variables that Ray must start with for HAProxy to listen on `host`.

    Serve itself is then given the loopback address. HAProxy's files and sockets go in `scratch`.
    """
    # Ray's fixed ports and paths would be shared with any other server on this machine.
    first_port = 20_000 + secrets.randbelow(100) * 100
    with socket.create_server(("127.0.0.1", 0)) as probe:
        spare_port = probe.getsockname()[1]
    settings = {
        "RAY_SERVE_ENABLE_HA_PROXY": 1,
        "RAY_SERVE_THROUGHPUT_OPTIMIZED": 1,
        "RAY_SERVE_REQUEST_PATH_LOG_BUFFER_SIZE": 1,
        "RAY_SERVE_CONTROLLER_CALLBACK_IMPORT_PATH": f"{__name__}.configure_haproxy",
        "RAY_SERVE_FALLBACK_PROXY_HTTP_PORT": spare_port,
        "RAY_SERVE_DIRECT_INGRESS_MIN_HTTP_PORT": first_port,
        "RAY_SERVE_DIRECT_INGRESS_MAX_HTTP_PORT": first_port + 1000,
        "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": 3,
        "RAY_SERVE_HAPROXY_CONFIG_FILE_LOC": scratch / "haproxy.cfg",
        "RAY_SERVE_HAPROXY_SOCKET_PATH": scratch / "admin",
        "RAY_SERVE_HAPROXY_EXPORTER_SOCKET_PATH": scratch / "exporter",
        "RAY_SERVE_HAPROXY_SERVER_STATE_BASE": scratch,
        "RAY_SERVE_HAPROXY_SERVER_STATE_FILE": scratch / "state",
        "RAY_SERVE_HAPROXY_METRICS_ENABLED": 0,
        "RAY_SERVE_HAPROXY_NBTHREAD": 1,
        "RAY_SERVE_HAPROXY_TIMEOUT_CLIENT_S": 90,
    }
    for_serve = {name: str(value) for name, value in settings.items()}
    return {_PUBLIC_HOST: host, **for_serve, **environment_using(scratch)}


def configure_haproxy() -> None:
    """Apply our changes to HAProxy. Serve's controller calls this when it starts."""
    local_only = {} if key_from_environment() else {_HEALTH_RULES: _LOCAL_ONLY + _HEALTH_RULES}
    ray_patches.patch_haproxy(os.environ[_PUBLIC_HOST], _CONFIG_CHANGES | local_only)

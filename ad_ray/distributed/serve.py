"""The Ray Serve deployment."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve
from ray._common.network_utils import build_address
from ray.serve._private import replica
from ray.serve.config import BackpressureConfig

from ad_ray.distributed.runtime import Cluster
from ad_ray.errors import UserError

HOST = "127.0.0.1"
_APP_NAME = "ad-ray"


def _keep_grpc_on_the_node_address() -> None:
    """Each replica opens a gRPC port on every interface, and Ray has no setting for it."""
    add_port = replica.add_port_to_grpc_server
    address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, address)


@serve.deployment(
    max_ongoing_requests=4,
    max_queued_requests=64,
    backpressure_config=BackpressureConfig(status_code=429, retry_after_s=1),
    logging_config={"enable_access_log": False},
)
@serve.ingress()
class Endpoint:
    def __init__(self, model: str) -> None:
        _keep_grpc_on_the_node_address()
        self.model = Path(model)

    def __serve_build_asgi_app__(self) -> FastAPI:
        from ad_ray.inference.http import create_app
        from ad_ray.inference.predictor import Predictor

        return create_app(Predictor(self.model))


def build_app(args: dict[str, Any]) -> serve.Application:
    """The `import_path` for Serve config files. `args` has `model`, the bundle's folder."""
    return Endpoint.bind(str(Path(args["model"]).absolute()))  # type: ignore[attr-defined]


@contextmanager
def serving(model: Path, port: int, cluster: Cluster) -> Iterator[None]:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UserError(f"Cannot listen on port {port}; choose another --port. {error}") from error
    # Serve keeps the address that it was first given, which may be a public one.
    if not cluster.embedded and serve.status().proxies:
        raise UserError(
            "This cluster already runs Ray Serve, so --port cannot be honoured. "
            "Add the model to its Serve config instead; see serve_configs/."
        )
    serve.start(http_options={"host": HOST, "port": port}, proxy_location="HeadOnly")
    try:
        serve.run(build_app({"model": model}), name=_APP_NAME)
        yield
    finally:
        if not cluster.embedded:
            serve.shutdown()

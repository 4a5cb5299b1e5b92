"""Every use of Ray's private API, each for something that Ray offers no public way to do.

Any release of Ray may break these, so Ray is pinned to one minor version, and
tests/distributed/test_ray_patches.py checks each of them against the installed Ray.

Each function imports what it needs when it is called. Ray reads some environment variables on
import, so it must not be imported before they are set, and Ray Train's controller would take
seconds longer to start if it had to import torch.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

if TYPE_CHECKING:
    from ray.train.v2.torch.torch_trainer import TorchTrainer as _Trainer
else:
    _Trainer = object

# A resource that only the head node has. A task that asks for a little of it runs there.
HEAD_NODE_RESOURCE = "node:__internal_head__"

_STATUS_TIMEOUT_SECONDS = 30


def _replace(owner: Any, name: str, value: Any) -> None:
    """Set an attribute for the life of the process, or raise if Ray no longer has it."""
    getattr(owner, name)
    setattr(owner, name, value)


# Starting and stopping Ray


def init_on_loopback(folder: Path, num_gpus: int | None) -> None:
    """Start a Ray on the loopback address, with its files in `folder` and no API server.

    Even with the dashboard and usage reports off, the API server asks the cloud metadata
    addresses where it runs.
    """
    import ray

    with (
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.node.Node.start_monitor"),  # The autoscaler, with no nodes to add.
        # Ray reads this from the environment on import, which may have happened long ago.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        ray.init("local", num_gpus=num_gpus, include_dashboard=False, _temp_dir=str(folder))


def shutdown_leaving_processes() -> None:
    """Disconnect from the Ray that this process started. The caller must end its processes.

    Ray would end them one at a time, and wait about a second for each.
    """
    import ray

    with patch("ray._private.node.Node.kill_all_processes"):
        ray.shutdown()


def no_sigterm_handlers() -> AbstractContextManager[object]:
    """Keep `ray.init` from installing its SIGTERM handlers, which abort the process."""
    return patch("ray._private.utils.set_sigterm_handler")


def is_ray_client() -> bool:
    """Tell whether this process is connected through Ray Client, at a `ray://` address."""
    from ray.util import client

    return client.ray.is_connected()


# The cluster's key-value store. An actor could do the same, but would take seconds to start.


def put_shared_value(key: str, value: str) -> None:
    """Store a short text that every process of the cluster can read, replacing any earlier one."""
    from ray.experimental import internal_kv

    internal_kv._internal_kv_put(key, value)


def get_shared_value(key: str) -> bytes | None:
    """Return what is stored under `key`, or None if nothing is."""
    from ray.experimental import internal_kv

    return internal_kv._internal_kv_get(key)


def delete_shared_value(key: str) -> None:
    """Remove what is stored under `key`, if anything is."""
    from ray.experimental import internal_kv

    internal_kv._internal_kv_del(key)


# The autoscaler


def autoscaler_version() -> int:
    """Return the version of the cluster's autoscaler, 1 or 2, or 0 if it cannot add nodes.

    A cluster that was started by hand runs an autoscaler too, which only watches.
    """
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    if is_autoscaler_v2(fetch_from_server=True):
        nodes = _cluster_status().cluster_resource_state.node_states
        return 2 if any(node.instance_id for node in nodes) else 0
    status = json.loads(get_shared_value(DEBUG_AUTOSCALING_STATUS) or "{}")
    node_types = (status.get("autoscaler_report") or {}).get("active_nodes", ())
    # One that only watches gives each node a type of its own, `node_<id>`.
    return 1 if any(not name.startswith("node_") for name in node_types) else 0


def autoscaler_refuses(placement_group_id: str) -> bool:
    """Tell whether the autoscaler now lists this placement group as one that it cannot supply.

    Only version 2 keeps that list. The id is in hexadecimal.
    """
    refused = _cluster_status().autoscaling_state.infeasible_gang_resource_requests
    return any(placement_group_id in request.details for request in refused)


def _cluster_status() -> Any:
    from ray.autoscaler.v2.sdk import GetClusterStatusReply
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    reply = internal_kv_get_gcs_client().get_cluster_status(_STATUS_TIMEOUT_SECONDS)
    return GetClusterStatusReply.FromString(reply)


# Ray Data


def no_progress_error() -> type[Exception]:
    """Return what Ray Data raises when no task has finished for 30 minutes."""
    from ray.data.exceptions import ExecutionTimeoutError

    return ExecutionTimeoutError


# Ray Train. The classes are mixins, which go before `TorchTrainer` in a trainer's bases.


class NoSigintHandler(_Trainer):
    """Leaves Ctrl-C alone. Ray's handler would exit with status 0, and outlast `fit()`."""

    def _register_sigint_handler(self, controller: Any) -> None:
        pass


class NoPlacementGroupCleaner(_Trainer):
    """Starts no actor to free a dead controller's workers. That actor needs the API server."""

    def _create_default_callbacks(self) -> list[Any]:
        from ray.train.v2._internal.callbacks.placement_group_callback import (
            PlacementGroupCleanerCallback,
        )

        callbacks = super()._create_default_callbacks()
        return [c for c in callbacks if not isinstance(c, PlacementGroupCleanerCallback)]


class NoAutoscalingOrDatasetActors(_Trainer):
    """Starts no actors to ask for nodes or to share out Ray datasets. Each would take seconds."""

    def _initialize_and_run_controller(self, **arguments: Any) -> Any:
        from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
        from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy

        class NoAutoscaling(FixedScalingPolicy):
            def after_controller_start(self, train_run_context: Any) -> None:
                pass

            def _maybe_send_resource_request(self) -> None:
                pass

        callbacks = [c for c in arguments["callbacks"] if not isinstance(c, DatasetsCallback)]
        policy = NoAutoscaling(arguments["scaling_policy"].scaling_config)
        arguments |= {"callbacks": callbacks, "scaling_policy": policy}
        return super()._initialize_and_run_controller(**arguments)


def run_on_each_worker(worker_group: Any, function: Callable[..., None], *args: Any) -> None:
    """Call `function(rank, *args)` on all workers at once, and wait for them.

    `worker_group` is what Ray Train passes to a backend's `on_start`.
    """
    import ray

    ranks = range(len(worker_group))
    ray.get([worker_group.execute_single_async(rank, function, rank, *args) for rank in ranks])


# Ray Serve


def serve_http_host() -> str:
    """Return the address that the running Serve listens on."""
    return _serve_client().http_config.host


def serve_proxies() -> list[Any]:
    """Return the actor handles of the running Serve's proxies."""
    import ray

    return list(ray.get(_serve_client()._controller.get_proxies.remote()).values())


def _serve_client() -> Any:
    from ray.serve.context import _get_global_client

    return _get_global_client()


def call_in_actor(actor: Any, function: Callable[[Any], None], timeout: float) -> None:
    """Call `function` in an actor's process, with the actor's instance, and wait for it."""
    import ray

    ray.get(actor.__ray_call__.remote(function), timeout=timeout)


def uvicorn_config(proxy: Any) -> Any:
    """Return the config of a proxy's running HTTP server, or None if the proxy is HAProxy.

    `proxy` is the actor's instance, as `call_in_actor` gives it.
    """
    if not hasattr(proxy, "http_proxy"):
        return None
    _, server = proxy._start_http_server_task.result()
    return server.config


def application_at(proxy: Any, route: str) -> str | None:
    """Return the name of the application that a proxy's instance sends `route` to, if any."""
    if not (match := proxy.http_proxy.proxy_router.match_route(route)):
        return None
    _, handle, _ = match
    return handle.deployment_id.app_name


def keep_grpc_on_the_node_address() -> None:
    """Make this replica open its gRPC port on the node's address, and not on every interface.

    Call it from the deployment's constructor, which runs before the port is opened.
    """
    import ray
    from ray._common.network_utils import build_address
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    address = build_address(ray.util.get_node_ip_address(), 0)
    _replace(replica, "add_port_to_grpc_server", lambda server, _: add_port(server, address))


def patch_haproxy(host: str, config_changes: Mapping[str, str]) -> None:
    """Make HAProxy listen on `host` and open no metrics port, and edit its configuration.

    Call it in Serve's controller, before that starts the actor which manages HAProxy.

    Args:
        host: The endpoint's address. Replicas keep the address that Serve itself was given.
        config_changes: Maps pieces of Ray's configuration template to their replacements.
    """
    import ray
    from ray.serve._private import controller, haproxy

    # The manager's class is pickled by value, so these two travel to its process with it.
    _replace(haproxy, "haproxy_metrics_auth_required", _use_unix_socket_for_metrics)
    _replace(haproxy, "start_metrics_wsgi_server", _start_no_metrics_server)
    manager: Any = controller.HAProxyManager.__ray_actor_class__  # type: ignore[attr-defined]

    class HAProxyManager(manager):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            _edit_haproxy_config(host, config_changes)
            super().__init__(*args, **kwargs)

    _replace(controller, "HAProxyManager", ray.remote(num_cpus=0)(HAProxyManager))


def _use_unix_socket_for_metrics() -> bool:
    return True


def _start_no_metrics_server(*args: Any, **kwargs: Any) -> None:
    pass


def _edit_haproxy_config(host: str, changes: Mapping[str, str]) -> None:
    from ray.serve._private import haproxy

    template = haproxy.HAPROXY_CONFIG_TEMPLATE
    for original, replacement in changes.items():
        if original not in template:
            raise RuntimeError(f"Ray's HAProxy template no longer has {original!r}.")
        template = template.replace(original, replacement)
    _replace(haproxy, "HAPROXY_CONFIG_TEMPLATE", template)
    _replace(haproxy.HAProxyConfig, "frontend_host", host)

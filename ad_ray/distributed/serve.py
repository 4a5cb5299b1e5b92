"""The Ray Serve application, for config files and for `ad-ray serve`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil
from pydantic import ValidationError
from ray import serve
from ray.serve.config import BackpressureConfig

from ad_ray.distributed.capacity import Cluster
from ad_ray.distributed.proxy_gate import PROXY_HOOK, PROXY_HOOK_VARIABLE
from ad_ray.distributed.replica import Arguments, Endpoint, ReplicaConfig
from ad_ray.distributed.shared_meter import totals_actor
from ad_ray.endpoint.api_key import key_from_environment
from ad_ray.endpoint.limits import PROXY_LIMITS
from ad_ray.errors import LostWorkerError, UserError, describe_invalid
from ad_ray.inference.bundle import Bundle, load_bundle
from ad_ray.inference.onnx_export import export_graphs
from ad_ray.inference.predictor import Predictor
from ad_ray.preprocessing.t1.chain import memory_needed
from ad_ray.storage import locate

APP_NAME = "ad-ray"
_MAX_REPLICAS = 8  # Further cores go to each replica's threads.
_GPU_BATCH = 32
_REPLICA_BYTES, _COPIES_OF_THE_WEIGHTS = 2**29, 3
_USUAL_SCAN = (256, 256, 256)
_REQUEST_SECONDS = 240  # Longer than any of the replicas' own limits on an answer.
_NO_ACCESS_LOG = {"enable_access_log": False}


def build_app(args: dict[str, Any]) -> serve.Application:
    """Build the Serve application. This is the `import_path` for Serve config files.

    `args` has the keys of `Arguments`. A broken bundle fails here, before any replica starts.
    """
    try:
        arguments = Arguments.model_validate(args)
    except ValidationError as error:
        raise UserError(f"The application's args: {describe_invalid(error)}.") from error
    return _application(arguments, load_bundle(arguments.model))


def _application(arguments: Arguments, bundle: Bundle, **options: Any) -> serve.Application:
    arguments = arguments.model_copy(update={"model": str(locate(arguments.model).absolute())})
    graphs = export_graphs(bundle) if arguments.runtime == "onnx" else {}
    Predictor(bundle, graphs)  # Raises if any member cannot be loaded.
    deployment = serve.deployment(
        Endpoint,
        name="Endpoint",
        # The gates refuse first, and in JSON. Serve's own queue is for when no replica is up.
        max_ongoing_requests=PROXY_LIMITS.requests,
        max_queued_requests=PROXY_LIMITS.requests,
        backpressure_config=BackpressureConfig(status_code=429, retry_after_s=1),
        health_check_period_s=1,
        logging_config=_NO_ACCESS_LOG,
        deployment_actors=[totals_actor()],
        # Half of what a replica uses, so that its successor fits beside it during a rollout.
        **{"ray_actor_options": {"num_cpus": 0.5}, "max_surge_percent": 100, **options},
    )
    return deployment.bind(ReplicaConfig(arguments, graphs, bundle.id, key_from_environment()))


def deploy(model: str, bundle: Bundle, replicas: int | None, cluster: Cluster) -> None:
    """Deploy a bundle, and return once it is serving. Any earlier replicas serve until then.

    Args:
        model: The path or URL that replicas load the bundle from.
        bundle: The bundle at that location.
        replicas: How many. By default one for each GPU or CPU, as far as memory allows.
        cluster: The cluster to deploy on. Replicas use its GPUs, if it has any.
    """
    size = sum(map(len, bundle.files.values())) * _COPIES_OF_THE_WEIGHTS + _REPLICA_BYTES
    size += memory_needed(_USUAL_SCAN) if bundle.chain else 0
    fitting = max(1, psutil.virtual_memory().total // (2 * size))
    replicas = replicas or min(cluster.gpus or cluster.cpus, _MAX_REPLICAS, fitting) or 1
    threads = max(1, min(cluster.cpus // replicas, max(node.cpus for node in cluster.nodes)))
    arguments = Arguments(model=model, threads=threads)
    if cluster.gpus:
        arguments = Arguments(model=model, threads=threads, runtime="torch", batch=_GPU_BATCH)

    def share(count: int) -> float:
        """One replica's share of `count` CPUs or GPUs, such that twice the replicas fit."""
        return math.floor(100 / math.ceil(2 * replicas / count)) / 100 if count else 0

    # Ray would pack shares onto one GPU, so several take a whole one each, and roll out in turn.
    takes_a_gpu = 1 < replicas <= cluster.gpus
    actor = {
        "num_cpus": share(cluster.cpus),
        "num_gpus": 1 if takes_a_gpu else share(cluster.gpus),
        # Behind HAProxy a replica would run the proxy's gate too, ahead of its own metrics.
        "runtime_env": {"env_vars": {PROXY_HOOK_VARIABLE: ""}},
    }
    surge = 0 if takes_a_gpu else 100
    app = _application(
        arguments, bundle, num_replicas=replicas, ray_actor_options=actor, max_surge_percent=surge
    )
    try:
        serve.run(app, name=APP_NAME)
    except RuntimeError as error:
        raise LostWorkerError(
            f"The replicas did not start: {str(error).splitlines()[-1]}"
        ) from error


@contextmanager
def serve_running(host: str, port: int, cluster: Cluster, haproxy: bool = False) -> Iterator[None]:
    """Run Serve on `host` and `port` for the length of the block, with the gate in its proxy.

    `haproxy` says whether Ray was started with HAProxy in place of that proxy.
    """
    # Serve keeps the address that it was first given, which may be a public one.
    if not cluster.embedded and ((status := serve.status()).proxies or status.applications):
        raise UserError(
            "This cluster already runs Ray Serve, so --port cannot be honoured. "
            "Add the model to its Serve config instead; see serve_configs/."
        )
    hook = {PROXY_HOOK_VARIABLE: PROXY_HOOK}
    # Behind HAProxy, Serve's time limit starts before the upload, and not after it.
    seconds = _REQUEST_SECONDS + (PROXY_LIMITS.longest_upload_seconds if haproxy else 0)
    serve.start(
        http_options={"host": host, "port": port, "request_timeout_s": seconds},
        proxy_location="HeadOnly",
        logging_config=_NO_ACCESS_LOG,
        controller_options={"runtime_env": {"env_vars": hook}},
    )
    try:
        yield
    finally:
        if not cluster.embedded:
            serve.delete(APP_NAME)
            if not serve.status().applications:  # Others may have deployed theirs since.
                serve.shutdown()

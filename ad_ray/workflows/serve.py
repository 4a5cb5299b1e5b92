"""`serve`: serve a bundle until interrupted, and roll out whatever later takes its place."""

import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ad_ray.distributed.haproxy import haproxy_environment
from ad_ray.distributed.runtime import is_embedded, live_logs, ray_session
from ad_ray.endpoint.api_key import key_from_environment, require_key_beyond_loopback
from ad_ray.errors import LostWorkerError, UserError
from ad_ray.inference.answer import EnsembleCombiner
from ad_ray.inference.bundle import Bundle, find_index, identify, load_bundle
from ad_ray.progress.reporter import Reporter
from ad_ray.scratch import parent_for_sockets, scratch_folder
from ad_ray.storage import locate

_LOOPBACK = "127.0.0.1"
_SECONDS_BETWEEN_LOOKS = 2
_MOST_SECONDS_BETWEEN_TRIES = 60


def run_server(
    model: str,
    host: str,
    port: int,
    replicas: int | None,
    gpu: bool | None,
    address: str | None,
    logs: Path | None,
    reporter: Reporter,
) -> None:
    """Start Ray Serve with the model, and keep it up to date with the model's folder."""
    require_key_beyond_loopback(host, key_from_environment())
    _require_free(host, port)
    bundle, model = load_bundle(model), str(locate(model).absolute())
    if logs:
        logs.mkdir(parents=True, exist_ok=True)
        logs = Path(tempfile.mkdtemp(prefix="ad-ray-serve-logs-", dir=logs))
    reporter.say(f"Starting Ray Serve; its logs go to {logs}." if logs else "Starting Ray Serve.")
    use_haproxy = is_embedded(address) and sys.platform == "linux"
    with (
        scratch_folder(parent_for_sockets()) as scratch,
        ray_session(
            address, logs or scratch, haproxy_environment(host, scratch) if use_haproxy else {}
        ) as cluster,
    ):
        from ad_ray.distributed.reservation import unless_too_old
        from ad_ray.distributed.serve import deploy, serve_running

        if gpu and not cluster.gpus:
            raise UserError(f"Leave out --gpu: {cluster}.")
        if unless_too_old(cluster, gpu, reporter.say) is False:
            cluster = cluster.without_gpus()
        reporter.say(f"While it runs, Ray's logs are in {live_logs()}.")

        def roll_out(bundle: Bundle) -> None:
            if not cluster.embedded:
                return deploy(model, bundle, replicas, cluster)
            # From a copy, so that a restarted replica finds the same bundle, whole.
            copies = scratch / "models"
            bundle.save(copies / bundle.id)
            deploy(str(copies / bundle.id), bundle, replicas, cluster)
            for old in set(copies.iterdir()) - {copies / bundle.id}:
                shutil.rmtree(old)

        with serve_running(_LOOPBACK if use_haproxy else host, port, cluster, use_haproxy):
            roll_out(bundle)
            url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
            reporter.say(f"Ready: open {url}, or POST a scan to {url}/v1/predict")
            reporter.say(EnsembleCombiner(bundle).notice)
            _follow_changes(model, bundle, roll_out, reporter)


def _require_free(host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}; choose another --port or --host. {error}"
        ) from error


def _follow_changes(
    model: str, serving: Bundle, roll_out: Callable[[Bundle], None], reporter: Reporter
) -> NoReturn:
    """A bundle that is refused is tried again, since it may still be being copied."""
    refused, retry_at, pause = "", 0.0, 0
    while True:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        found = serving.id
        with suppress(UserError, OSError):  # Between two bundles there may be none.
            found = identify(find_index(model)[1])
        if found == serving.id or (found == refused and time.monotonic() < retry_at):
            continue
        try:
            bundle = load_bundle(model)
            roll_out(bundle)
        except Exception as error:  # Whatever is wrong with it, the old one must go on serving.
            if isinstance(error, LostWorkerError):  # Serve now replaces no replica that it loses.
                with suppress(UserError):
                    roll_out(serving)
            if found != refused:
                reporter.say(f"Still serving model {serving.id}. {error}")
                refused, pause = found, 1
            pause = min(2 * pause, _MOST_SECONDS_BETWEEN_TRIES)
            retry_at = time.monotonic() + pause
        else:
            serving, refused = bundle, ""
            reporter.say(f"Now serving model {serving.id}.")

"""Join the named cluster, or start a private Ray that ends with the command."""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import (
    ExitStack,
    chdir,
    contextmanager,
    nullcontext,
    redirect_stderr,
    redirect_stdout,
    suppress,
)
from pathlib import Path
from unittest.mock import patch

from ad_ray.distributed import ray_patches
from ad_ray.distributed.callers_ray import CALLERS_RAY, is_connected
from ad_ray.distributed.capacity import Cluster
from ad_ray.distributed.signals import interruptible, uninterrupted
from ad_ray.errors import UserError
from ad_ray.leftovers import end_processes, environment_using
from ad_ray.scratch import parent_for_sockets, scratch_folder
from ad_ray.storage import Location, is_submitted_job

_LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
_PRIVATE_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this makes Ray take the loopback address on every system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    # One machine has no nodes to lose, and the watcher is one more process to start.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # Ray's agent logs each second that there is no API server, for as long as a server runs.
    "RAY_ROTATION_MAX_BYTES": str(2**23),
    # On a busy machine, the proxy takes longer to start than Serve waits by default.
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
}
_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process, however many sessions follow.


def _resolve(address: str | None) -> str:
    """`ray job submit` names its cluster in RAY_ADDRESS."""
    if callers := CALLERS_RAY.get():
        return callers.address
    return address or os.environ.get("RAY_ADDRESS") or "local"


def is_embedded(address: str | None) -> bool:
    """Tell whether a session at `address` would start a private Ray, and not join a cluster."""
    return _resolve(address) == "local" and not is_connected()


@contextmanager
def ray_session(
    address: str | None, logs: Location, environment: Mapping[str, str] | None = None
) -> Iterator[Cluster]:
    """Connect to Ray for the length of the block, and give the cluster.

    Args:
        address: The cluster to join. Without one, this uses the Ray that the caller is connected
            to, or the one in RAY_ADDRESS, or else starts a private Ray and stops it afterwards.
        logs: The folder for Ray's logs. All that is printed in the block goes to its driver.log.
        environment: More environment variables for a private Ray.
    """
    embedded = is_embedded(address)
    with (
        _on_disk(logs) as folder,
        _output_to(folder / "driver.log"),
        _embedded(folder, environment or {}) if embedded else _joined(_resolve(address)),
    ):
        yield Cluster.current(embedded)


def current_cluster() -> Cluster:
    """Describe the cluster of the session that is open now."""
    return Cluster.current(embedded=os.environ.get("RAY_AUTH_TOKEN") == _TOKEN)


def live_logs() -> str:
    """Return the folder that this node's Ray processes are writing their logs to."""
    import ray

    context = ray.get_runtime_context()
    return str(Path(context.get_temp_dir(), context.get_session_name(), "logs"))


@contextmanager
def _on_disk(logs: Location) -> Iterator[Path]:
    """Give a local folder for the logs. For S3 it is temporary, and its driver.log is uploaded."""
    if isinstance(logs, Path):
        yield logs
        return
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield Path(folder)
        finally:
            with suppress(UserError, OSError):  # Losing logs must not hide the job's own outcome.
                stored = logs / "driver.log"
                earlier = stored.read_bytes() if stored.is_file() else b""
                stored.put(earlier + (Path(folder) / "driver.log").read_bytes())


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    if is_connected():  # Whoever connected also disconnects.
        yield
        return
    if address.startswith(("ray://", "http://", "https://")):
        raise UserError(
            f"{address} is for Ray's client or its jobs. Give the head's HOST:PORT from one of the "
            "cluster's nodes, or use `ray job submit`."
        )
    if callers := CALLERS_RAY.get():
        # In a submitted job, the caller's runtime_env already holds the job's: no conflict.
        os.environ["RAY_OVERRIDE_JOB_RUNTIME_ENV"] = "1"
    try:
        with interruptible():
            ray.init(address, **(callers.options if callers else {}))
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"Cannot join the Ray cluster at {address}: {cause}") from error
    try:
        # Each node that starts on this machine deletes the job's working directory to unpack it.
        with chdir("/") if is_submitted_job() else nullcontext():
            yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded(logs: Path, environment: Mapping[str, str]) -> Iterator[None]:
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder(parent_for_sockets()))
        temporary = Path(tempfile.gettempdir())
        own = {
            "RAY_AUTH_TOKEN": _TOKEN,  # With a token here, Ray writes none into the home folder.
            "RAY_TMPDIR": str(scratch),
            "TMPDIR": str(temporary),
            **environment_using(scratch, temporary),
        }
        stack.enter_context(patch.dict(os.environ, {**environment, **_PRIVATE_ENVIRONMENT, **own}))

        # Only now, since Ray reads some of its switches on import, and before `_stop` can need it.
        import ray  # noqa: F401
        import torch

        gpus = None if torch.cuda.is_available() else 0  # Ray counts Apple's too, and any driver's.

        stack.callback(_stop, scratch, logs)
        with interruptible():
            ray_patches.init_on_loopback(scratch, gpus)
        yield


def _stop(scratch: Path, logs: Path) -> None:
    """End all of the private Ray's processes, wait until they are gone, and keep their logs."""
    with uninterrupted():
        try:
            ray_patches.shutdown_leaving_processes()  # Nothing in this Ray needs saving.
        finally:
            end_processes(scratch)
        shutil.rmtree(logs / "ray", ignore_errors=True)
        with suppress(OSError):  # Losing logs must not hide the job's own outcome.
            shutil.copytree(scratch / "session_latest" / "logs", logs / "ray")


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """Ray prints from Python, C++ and child processes; only the descriptors catch it all."""
    log.parent.mkdir(parents=True, exist_ok=True)
    _flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with log.open("ab") as file:
            for descriptor in saved:
                os.dup2(file.fileno(), descriptor)
        with redirect_stdout(sys.__stdout__), redirect_stderr(sys.__stderr__):  # Not a notebook's.
            yield
    finally:
        _flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
        stream.flush()

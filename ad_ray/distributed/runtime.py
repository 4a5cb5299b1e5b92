"""Join the named cluster, or start a private Ray that ends with the command."""

import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import time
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
from typing import Any
from unittest.mock import patch

import psutil

from ad_ray.distributed.capacity import Cluster
from ad_ray.errors import UserError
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
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
}
_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process, however many sessions follow.


def _resolve(address: str | None) -> str:
    """`ray job submit` names its cluster in RAY_ADDRESS."""
    return address or os.environ.get("RAY_ADDRESS") or "local"


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_embedded(address: str | None) -> bool:
    return _resolve(address) == "local" and not _is_connected()


def _handle(number: int, handler: Any) -> Any:
    """Returns the handler that it replaces. Only the main thread gets signals."""
    is_main = threading.current_thread() is threading.main_thread()
    return signal.signal(number, handler) if is_main and handler is not None else None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    # Not in TMPDIR: Ray keeps sockets here, whose paths may have only about 100 bytes.
    parent = os.environ.get("RAY_TMPDIR", "/tmp")
    Path(parent).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="ad", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def ray_session(
    address: str | None, logs: Location, environment: Mapping[str, str] | None = None
) -> Iterator[Cluster]:
    """Ray's output goes to `logs`. An embedded Ray starts with `environment`."""
    embedded, on_terminate = is_embedded(address), signal.getsignal(signal.SIGTERM)
    with (
        _on_disk(logs) as folder,
        _output_to(folder / "driver.log"),
        _embedded(folder, environment or {}) if embedded else _joined(_resolve(address)),
    ):
        # Ray's own handler aborts the process three seconds later, cleaned up or not.
        _handle(signal.SIGTERM, on_terminate)
        yield Cluster.current(embedded)


@contextmanager
def _on_disk(logs: Location) -> Iterator[Path]:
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

    if _is_connected():  # A notebook's own Ray is used, and left running.
        yield
        return
    if address.startswith(("ray://", "http://", "https://")):
        raise UserError(
            f"{address} is for Ray's client or its jobs. Give the head's HOST:PORT from one of the "
            "cluster's nodes, or use `ray job submit`."
        )
    try:
        ray.init(address)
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
        scratch = stack.enter_context(scratch_folder())
        # With a token in the environment, Ray writes none into the home folder.
        token = {"RAY_AUTH_TOKEN": _TOKEN}
        stack.enter_context(
            patch.dict(os.environ, {**environment, **_PRIVATE_ENVIRONMENT, **token})
        )

        import ray  # Only now: Ray reads some of its switches on import.
        import torch

        gpus = None if torch.cuda.is_available() else 0  # Ray counts Apple's too, and any driver's.

        stack.callback(_stop, set(psutil.Process().children(recursive=True)), scratch, logs)
        # Even with the dashboard and usage reports off, the API server process asks the cloud
        # metadata addresses where it runs. Nothing here needs it, and it has no public switch.
        with (
            patch("ray._private.node.Node.start_api_server"),
            patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        ):
            ray.init("local", num_gpus=gpus, include_dashboard=False, _temp_dir=str(scratch))
        yield


def _stop(not_ours: set[psutil.Process], scratch: Path, logs: Path) -> None:
    """Ray's shutdown leaves workers to notice by themselves; this returns once all are gone."""
    import ray

    interrupt = _handle(signal.SIGINT, signal.SIG_IGN)
    try:
        ours = set(psutil.Process().children(recursive=True)) - not_ours

        def kill(*_: object, **__: object) -> None:
            for process in ours:
                with suppress(psutil.NoSuchProcess):
                    process.kill()

        # Nothing in this Ray needs saving, and each of its processes would take a second to end.
        with patch("ray._private.node.Node.kill_all_processes", kill):
            ray.shutdown()
        kill()  # It may not have started far enough to stop anything.
        deadline = time.monotonic() + 2
        while any(map(_is_alive, ours)) and time.monotonic() < deadline:
            time.sleep(0.02)
        psutil.wait_procs(ours, timeout=0)
        shutil.rmtree(logs / "ray", ignore_errors=True)
        with suppress(OSError):  # Losing logs must not hide the job's own outcome.
            shutil.copytree(scratch / "session_latest" / "logs", logs / "ray")
    finally:
        _handle(signal.SIGINT, interrupt)


def _is_alive(process: psutil.Process) -> bool:
    """An orphan's remains are the system's to clear, which can take it seconds."""
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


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

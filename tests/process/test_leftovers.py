"""However a command ends, it leaves no temporary folder and no process."""

import os
import signal
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from helpers import (
    AD_RAY,
    STORED,
    ad_ray,
    background,
    free_port,
    holds,
    is_serving,
    session_processes,
    short_folder,
    wait_until,
)

DATA = STORED / "phantoms", "--labels", STORED / "labels.csv", "--folds=2"


@pytest.fixture
def temporary(monkeypatch):
    """The commands' only temporary folder."""
    with short_folder() as folder:
        monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)  # Set by importing timm here.
        for name in ("TMPDIR", "RAY_TMPDIR"):
            monkeypatch.setenv(name, str(folder))
        yield folder


def leftovers(process, temporary):
    return [*session_processes(process), *temporary.iterdir()]


@contextmanager
def training(temporary, out, until="ad-ray-fit-*"):
    command = "train", *DATA, "--recipe=cnn32", "--set=epochs=100000", "--out", out
    with background(*AD_RAY, *command) as process:
        wait_until(lambda: holds(temporary, until), process)
        yield process


def test_an_error_leaves_nothing(temporary, tmp_path):
    command = "train", *DATA, "--recipe=cnn32", "--set=learning_rate=1e30", "--out", tmp_path
    assert "diverged" in ad_ray(*command, check=False).stderr
    assert list(temporary.iterdir()) == []


def test_sigterm_leaves_nothing(temporary, tmp_path):
    with training(temporary, tmp_path) as process:
        process.terminate()
        assert process.wait(60) == 143
        assert leftovers(process, temporary) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)
def test_a_signal_to_the_whole_group_while_ray_starts_leaves_nothing(temporary, tmp_path, number):
    with training(temporary, tmp_path, until="raylet") as process:
        os.killpg(process.pid, number)
        assert process.wait(60) != 0
        wait_until(lambda: not leftovers(process, temporary), seconds=60)


DROPPING = """
import signal
from ad_ray.distributed.signals import interruptible

class Finalizer:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

try:
    with interruptible():
        Finalizer()
except KeyboardInterrupt:
    raise SystemExit(130)
"""


def test_a_ctrl_c_that_is_dropped_while_ray_starts_still_stops_the_command():
    with background(sys.executable, "-c", DROPPING) as process:
        assert process.wait(60) == 130


def test_the_next_command_clears_up_after_a_power_cut_but_not_after_the_living(temporary, tmp_path):
    (foreign := temporary / "ad-someone-elses").mkdir()
    with training(temporary, tmp_path) as process:
        in_use = set(temporary.iterdir())
        ad_ray("recipes")
        assert in_use <= set(temporary.iterdir())
        while running := session_processes(process):
            # The command last, so that its watchers never see it end.
            for one in sorted(running, key=lambda one: one.pid == process.pid):
                with suppress(psutil.NoSuchProcess):
                    one.kill()
    assert in_use <= set(temporary.iterdir())
    ad_ray("recipes")
    assert list(temporary.iterdir()) == [foreign]


UNPACKING = """
import os, signal, sys
from pathlib import Path
from ad_ray.data.containers.store import stored

def fill(draft):
    (draft / "scan.png").touch()
    os.killpg(0, signal.SIGKILL)

stored(Path(sys.argv[1]), ["archive"], fill)
"""


def test_a_kill_while_unpacking_leaves_no_draft(tmp_path):
    with background(sys.executable, "-c", UNPACKING, tmp_path) as process:
        assert process.wait(60) == -signal.SIGKILL
        wait_until(lambda: not session_processes(process))
    assert list((tmp_path / "unpacked").iterdir()) == []


def test_a_command_that_needs_no_temporary_folder_runs_without_one():
    writing_no_file = ["sh", "-c", 'ulimit -f 0 && exec "$@"', "--"]
    assert "small-cnn" in ad_ray("recipes", prefix=writing_no_file).stdout


@pytest.mark.skipif(sys.platform != "linux", reason="HAProxy is used only on Linux")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_nothing_outlives_a_server_whose_replica_was_replaced(temporary, number):
    port = free_port()
    with background(*AD_RAY, "serve", STORED / "bundle-2", "--port", port, "--replicas=1") as serve:

        def named(text):
            found = set()
            for one in session_processes(serve):
                with suppress(psutil.NoSuchProcess):
                    found |= {one} if text in one.name() else set()
            return found

        wait_until(lambda: is_serving(port, "/v1/model"), serve)
        (replica,), proxies = named("ray::ServeRepl"), named("haproxy")
        replica.kill()
        wait_until(lambda: named("ray::ServeRepl") - {replica}, serve)
        wait_until(lambda: named("haproxy") - proxies and is_serving(port, "/v1/model"), serve)
        serve.send_signal(number)
        serve.wait(60)
        if number == signal.SIGKILL:
            wait_until(lambda: not leftovers(serve, temporary), seconds=60)
        assert leftovers(serve, temporary) == []

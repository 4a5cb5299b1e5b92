"""The private Ray: what it opens, what it leaves, and how it stops."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import AD_RAY, ad_ray, background, refusal, session_processes, wait_until

# Should the product ever try to reach out, the attempt is recorded and goes nowhere.
NO_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "--"]


def short_training(phantoms, out, *more):
    return ["train", phantoms[0], "--recipe", "cnn32", "--folds", "2", "--out", out, *more]


class Watched:
    """A prefix for a command that records its sockets, and an empty home folder for it."""

    def __init__(self, folder):
        tools = all(map(shutil.which, ("strace", "unshare", "ip")))
        if not tools or subprocess.run([*NO_NETWORK, "true"]).returncode:
            pytest.skip("needs strace, ip and network namespaces")
        self.trace, self.home = folder / "trace", folder / "home"
        self.home.mkdir()
        calls = "trace=bind,connect,sendto,sendmsg"
        self.prefix = [*NO_NETWORK, "strace", "-f", "--seccomp-bpf", "-qq", "-e", calls]
        self.prefix += ["-o", self.trace]
        self.env = {"HOME": str(self.home), "CUDA_VISIBLE_DEVICES": ""}

    def beyond_loopback(self):
        pattern = r'port=htons\((\d+)\)[^}]*?(?:inet_addr\(|AF_INET6, )"([^"]+)"'
        found = set(re.findall(pattern, self.trace.read_text()))
        assert found
        loopback = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        return {f"{host}:{port}" for port, host in found if host not in loopback}


def test_no_socket_goes_beyond_loopback_and_the_home_folder_stays_empty(phantoms, tmp_path):
    watched = Watched(tmp_path)
    command = short_training(phantoms, tmp_path / "out", "--set", "epochs=1", "--workers", 2)
    ad_ray(*command, prefix=watched.prefix, env=watched.env)
    assert watched.beyond_loopback() == set()
    assert list(watched.home.iterdir()) == []


NOTEBOOK = """
import sys, threading
from pathlib import Path
import ray
from ad_ray.distributed.runtime import ray_session

def cell():
    logs = Path(sys.argv[1])
    with ray_session(None, logs) as outer, ray_session(None, logs) as inner:
        answer = ray.get(ray.remote(lambda: 42).remote())
    print(answer, outer.embedded, inner.embedded, ray.is_initialized())

cell()
(thread := threading.Thread(target=cell)).start()
thread.join()
"""


def test_one_process_can_start_ray_twice_or_use_one_that_is_running(tmp_path):
    watched = Watched(tmp_path)
    printed = subprocess.check_output(
        [*watched.prefix, sys.executable, "-c", NOTEBOOK, tmp_path],
        env={**os.environ, **watched.env},
    )
    assert printed.splitlines() == [b"42 True False False"] * 2
    assert watched.beyond_loopback() == set()


SERVE_AND_ASK = """
import subprocess, sys, time, httpx
scan, *command = sys.argv[1:]
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
    try:
        next(line for line in server.stderr if line.startswith("Ready"))
        for headers in ({}, {"Authorization": "Bearer open sesame"}):
            url, body = "http://127.0.0.2:8123/v1/predict", open(scan, "rb").read()
            print(httpx.post(url, content=body, headers=headers, trust_env=False).status_code)
    finally:
        server.terminate()
"""


def test_a_public_server_opens_one_port_wants_its_key_and_calls_nobody(demo, subject, tmp_path):
    watched = Watched(tmp_path)
    serve = [*AD_RAY, "serve", demo[0], "--host=0.0.0.0", "--port=8123", "--replicas=1"]
    statuses = subprocess.check_output(
        [*watched.prefix, sys.executable, "-c", SERVE_AND_ASK, subject[0], *serve],
        env={**os.environ, **watched.env, "AD_RAY_API_KEY": "open sesame"},
    )
    assert statuses.split() == [b"401", b"200"]
    assert watched.beyond_loopback() == {"0.0.0.0:8123", "127.0.0.2:8123"}
    assert "htons(514)" not in watched.trace.read_text()  # Syslog.
    assert list(watched.home.iterdir()) == []


def test_ctrl_c_leaves_nothing_running_and_a_rerun_resumes(phantoms, tmp_path):
    out = tmp_path / "out"
    command = [*AD_RAY, *short_training(phantoms, out, "--set", "epochs=50")]
    first_fold = out / "checkpoints" / "cnn32" / "fold-0.safetensors"
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        with background(*command, env={"RAY_TMPDIR": scratch}) as process:
            wait_until(first_fold.exists, process)
            os.killpg(process.pid, signal.SIGINT)
            assert process.wait(60) == 130
            assert session_processes(process) == []
        assert list(Path(scratch).iterdir()) == []
    assert not (out / "metrics.json").exists()

    written = first_fold.stat().st_mtime_ns
    with background(*command) as process:
        log = out / "logs" / "driver.log"
        wait_until(lambda: log.read_text().count("Started a local Ray") == 2, process)
        assert "Another ad-ray command" in refusal("audit", phantoms[0], "--out", out)
        assert process.wait(300) == 0
        assert session_processes(process) == []
    assert first_fold.stat().st_mtime_ns == written
    assert (out / "report.html").exists()


def test_a_failure_in_a_worker_is_short_and_leaves_nothing_running(phantoms, tmp_path, capfd):
    arguments = short_training(phantoms, tmp_path / "out", "--set", "learning_rate=1e30")
    with background(*AD_RAY, *arguments) as process:
        assert process.wait(300) == 1
        assert session_processes(process) == []
    printed = capfd.readouterr().err
    assert "Error: cnn32 diverged" in printed and "Traceback" not in printed

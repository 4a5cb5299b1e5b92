"""The private Ray: what it opens, what it leaves, and how it stops."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from helpers import AD_RAY, ad_ray, background, refusal, session_processes, wait_until

# Should the product ever try to reach out, the attempt is recorded and goes nowhere.
NO_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "--"]


def short_training(phantoms, out, *more):
    return ["train", phantoms[0], "--recipe", "cnn32", "--folds", "2", "--out", out, *more]


def test_no_socket_goes_beyond_loopback_and_the_home_folder_stays_empty(phantoms, tmp_path):
    tools = all(map(shutil.which, ("strace", "unshare", "ip")))
    if not tools or subprocess.run([*NO_NETWORK, "true"]).returncode:
        pytest.skip("needs strace, ip and network namespaces")
    trace, home = tmp_path / "trace", tmp_path / "home"
    home.mkdir()
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=bind,connect,sendto",
        "-o",
        trace,
    ]
    ad_ray(
        *short_training(phantoms, tmp_path / "out", "--set", "epochs=1", "--workers", 2),
        prefix=[*NO_NETWORK, *strace],
        env={"HOME": str(home), "CUDA_VISIBLE_DEVICES": ""},
    )
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text()))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert list(home.iterdir()) == []


def test_ctrl_c_leaves_nothing_running_and_a_rerun_resumes(phantoms, tmp_path):
    out = tmp_path / "out"
    command = [*AD_RAY, *short_training(phantoms, out, "--set", "epochs=80")]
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

"""Joining a cluster that someone else started."""

import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest
from helpers import background, free_port, is_serving, metrics_of, wait_until

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def cluster():
    dashboard, port = free_port(), free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, pytest.MonkeyPatch.context() as patch:
        # With this file in HOME, a stock Ray head does not ask cloud metadata addresses.
        (Path(folder) / "ray_bootstrap_config.yaml").write_text("{}")
        for name, value in {
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        start = ["start", "--head", "--block", "--num-cpus=3", "--num-gpus=0"]
        ports = [
            f"--port={port}",
            f"--dashboard-port={dashboard}",
            f"--dashboard-agent-listen-port={free_port()}",
            f"--ray-client-server-port={free_port()}",
        ]
        with background(BIN / "ray", *start, *ports) as head:
            wait_until(lambda: is_serving(dashboard, "/api/gcs_healthz"), head)
            wait_until((Path(folder) / "ray" / "ray_current_cluster").exists, head)
            yield f"http://127.0.0.1:{dashboard}", head


def submit(cluster, *arguments):
    job = ["job", "submit", "--address", cluster[0], "--working-dir", ROOT / "jobs", "--"]
    command = [BIN / "ray", *job, sys.executable, "run.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_submitted_job_joins_its_cluster(cluster, phantoms, tmp_path):
    settings = ["--recipe=cnn32", "--set=epochs=1", "--folds=2", "--workers=2"]
    result = submit(cluster, phantoms[0], *settings, "--out", tmp_path)
    assert result.returncode == 0, result.stdout
    assert "the cluster has 3 CPUs" in result.stdout
    assert metrics_of(tmp_path)["subject"]["count"] == 23
    assert cluster[1].poll() is None


def test_results_that_ray_would_delete_are_refused(cluster, phantoms):
    result = submit(cluster, phantoms[0], "--out", "results")
    assert result.returncode != 0 and "which Ray deletes" in result.stdout


def test_the_serve_config(cluster, demo, tmp_path):
    port, config = free_port(), tmp_path / "config.yaml"
    text = (ROOT / "serve_configs" / "local.yaml").read_text()
    config.write_text(text.replace("8000", str(port)).replace("/path/to/run", str(demo[0])))
    with background(BIN / "serve", "run", config) as process:
        wait_until(lambda: is_serving(port), process)
        scan = next((demo[0] / "phantoms").rglob("*.jpg")).read_bytes()
        answer = httpx.post(f"http://127.0.0.1:{port}/v1/predict", content=scan, timeout=60).json()
        assert sum(answer["probabilities"].values()) == pytest.approx(1)

"""A cluster of fixed size that someone else started."""

import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest
import yaml
from helpers import (
    ROOT,
    background,
    edited_bundle,
    free_port,
    is_serving,
    refusal,
    steady_load,
    upload,
    wait_until,
)

from ad_ray.inference.bundle import load_bundle

BIN = Path(sys.executable).parent
KEY = {"X-API-Key": "open sesame"}


@pytest.fixture(scope="module")
def cluster(s3):
    dashboard, port = free_port(), free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, pytest.MonkeyPatch.context() as patch:
        # With this file in HOME, a stock Ray head does not ask cloud metadata addresses.
        (Path(folder) / "ray_bootstrap_config.yaml").write_text("{}")
        for name, value in {
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AD_RAY_API_KEY": KEY["X-API-Key"],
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
            yield f"http://127.0.0.1:{dashboard}", head, f"127.0.0.1:{port}"


def test_more_workers_than_it_has_are_refused(cluster, phantoms, tmp_path):
    arguments = "--recipe=cnn32", "--workers=4", "--address", cluster[2], "--out", tmp_path
    assert "has 3 CPUs and no GPU, and it does not autoscale" in refusal(
        "train", phantoms[0], *arguments
    )


@pytest.fixture
def local_config_running(cluster, demo, tmp_path):
    port, (dashboard, head, _) = free_port(), cluster

    def config(name, model):
        """As shipped, but on loopback, with no GPU, and with all replicas on this one node."""
        content = yaml.safe_load((ROOT / "serve_configs" / f"{name}.yaml").read_text())
        content["http_options"] |= {"host": "127.0.0.1", "port": port}
        content["proxy_location"] = "HeadOnly"
        (application,) = content["applications"]
        application["args"]["model"] = str(model)
        application["deployments"][0].get("ray_actor_options", {}).pop("num_gpus", None)
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(content))
        return tmp_path / "config.yaml"

    def serve(*arguments):
        return subprocess.check_output(
            [BIN / "serve", *arguments, "--address", dashboard], text=True
        )

    serve("deploy", config("local", demo[0]))
    wait_until(lambda: is_serving(port), head)
    yield f"http://127.0.0.1:{port}/v1/predict", config, serve
    serve("shutdown", "--yes")


def test_a_serve_config_answers_with_its_key_and_its_limits(local_config_running, demo, subject):
    url, scan = local_config_running[0], subject[0].read_bytes()
    assert httpx.post(url, content=scan).status_code == 401
    too_large = httpx.post(url, content=(bytes(2**20) for _ in range(2049)), headers=KEY)
    assert too_large.status_code == 413 and "2,048 MiB" in too_large.json()["error"]
    assert httpx.post(url, content=scan, headers=KEY).json()["model"] == load_bundle(demo[0]).id


@pytest.mark.slow
def test_the_serve_configs_roll_out_one_after_another(
    local_config_running, cluster, s3, demo, subject, tmp_path
):
    (url, config, serve), head, scan = local_config_running, cluster[1], subject[0].read_bytes()

    def bundle(name):
        return edited_bundle(demo[0] / "model", tmp_path / name, lambda i: i["card"].update(n=name))

    expected = httpx.post(url, content=scan, headers=KEY).json()["probabilities"]

    models = {load_bundle(demo[0]).id}
    with steady_load(url, scan, clients=2, headers=KEY, pause=0.4) as outcomes:
        for name, model in (("gpu", bundle("a")), ("production", upload(s3, bundle("b"), "b"))):
            models.add(new := load_bundle(model).id)
            serve("deploy", config(name, model))
            wait_until(lambda new=new: outcomes[-20:] == [new] * 20, head)
            assert httpx.post(url, content=scan[:900], headers=KEY).status_code == 422
            answer = httpx.post(url, content=scan, headers=KEY).json()
            assert answer["probabilities"] == pytest.approx(expected, abs=1e-4)

        (bundle("broken") / "small-cnn-fold-0.safetensors").write_bytes(b"cut short")
        serve("deploy", config("production", tmp_path / "broken"))
        wait_until(lambda: "checksum" in serve("status"), head)
        seen = len(outcomes)
        wait_until(lambda: len(outcomes) > seen + 10, head)
    assert set(outcomes) == models and outcomes[-1] == new
    assert 'status="422"} 1.0' in httpx.get(url.replace("v1/predict", "metrics"), headers=KEY).text

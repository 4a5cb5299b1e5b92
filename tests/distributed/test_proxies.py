"""The endpoint's guards behind each kind of proxy, with no API key."""

import asyncio
import sys
import zipfile
from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import pytest
from archive_helpers import zipped
from endpoint_helpers import assert_only_local_requests_are_answered, status_of_oversized
from helpers import AD_RAY, STORED, background, free_port, is_serving, wait_until
from ray import cloudpickle, serve
from starlette.responses import Response

from ad_ray.distributed import proxy_gate, ray_patches

MODEL, SCAN = STORED / "bundle-2", min(STORED.glob("phantoms/*/*/*.jpg")).read_bytes()
ON_PYTHONS_PROXY = """
import sys, time
from pathlib import Path
from ad_ray.distributed.runtime import ray_session

model, port, logs, proxy = sys.argv[1:]
with ray_session(None, Path(logs), {}) as cluster:
    from ray import serve
    from ad_ray.distributed.serve import build_app, serve_running

    @serve.deployment(ray_actor_options={"num_cpus": 0})
    async def length(request):
        return len(await request.body())

    def deploy():
        serve.run(build_app({"model": model, "runtime": "torch"}), name="ad-ray")
        time.sleep(900)

    if proxy == "ours":
        with serve_running("127.0.0.1", int(port), cluster):
            deploy()
    serve.start(http_options={"host": "127.0.0.1", "port": int(port)})
    serve.run(length.bind(), name="other", route_prefix="/other")
    deploy()
"""


def test_a_running_proxy_limits_only_our_applications_bodies(monkeypatch):
    config = SimpleNamespace(loaded_app=Response())

    def call_in_actor(proxy, function, timeout):
        cloudpickle.loads(cloudpickle.dumps(function))(proxy)

    monkeypatch.setattr(serve, "get_replica_context", lambda: SimpleNamespace(app_name="ours"))
    monkeypatch.setattr(ray_patches, "serve_proxies", lambda: ["proxy"])
    monkeypatch.setattr(ray_patches, "call_in_actor", call_in_actor)
    monkeypatch.setattr(ray_patches, "uvicorn_config", {"proxy": config}.get)
    monkeypatch.setattr(ray_patches, "application_at", lambda proxy, route: route.strip("/"))
    monkeypatch.setattr(proxy_gate, "threading", Mock())  # Its thread would poll for ever.
    proxy_gate.keep_proxies_gated()

    async def status_of(route):
        transport = httpx.ASGITransport(config.loaded_app)
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return (await client.post(route, headers={"content-length": str(2**32)})).status_code

    assert [asyncio.run(status_of(route)) for route in ("/ours", "/other")] == [413, 200]


@pytest.mark.slow
@pytest.mark.parametrize("proxy", ["haproxy", "ours", "already running"])
def test_the_guards_hold_behind(proxy, tmp_path):
    port = free_port()
    command = sys.executable, "-c", ON_PYTHONS_PROXY, MODEL, port, tmp_path, proxy
    if proxy == "haproxy":
        command = *AD_RAY, "serve", MODEL, "--port", port, "--replicas=1"
    with (
        background(*command, env={"TMPDIR": str(tmp_path)}) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        wait_until(lambda: is_serving(port), server, 400)
        large = bytes(40 * 2**20)
        if proxy == "already running":
            assert client.post("/other", content=large).json() == len(large)
        if proxy != "haproxy":
            # A replica would count it: the proxy refused it first.
            assert status_of_oversized(port) == 413
            assert 'status="413"' not in client.get("/metrics").text
        padded = zipped({"scan.jpg": SCAN, "viewer.exe": large}, zipfile.ZIP_STORED)
        answers = [client.post("/v1/predict", content=one).json() for one in (padded, SCAN)]
        assert answers[0] == answers[1] and answers[0]["label"]
        assert_only_local_requests_are_answered(client, SCAN)
        assert client.get("/-/healthz").is_success
        if proxy != "already running":
            assert client.get("/-/routes", headers={"Host": "rebound.example"}).status_code == 403

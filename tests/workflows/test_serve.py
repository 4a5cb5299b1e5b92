"""`ad-ray serve`: one server, taken through its life in the order of these tests."""

import asyncio
import ipaddress
import json
import os
import re
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
import httpx
import psutil
import pytest
from endpoint_helpers import status_of_oversized
from helpers import (
    AD_RAY,
    ad_ray,
    background,
    black_png,
    edited_bundle,
    free_port,
    refusal,
    session_processes,
    steady_load,
    wait_until,
)

from ad_ray.inference.bundle import load_bundle

AGE = "71.3579"  # A number that no log has by chance.


class Server(NamedTuple):
    client: httpx.Client
    process: subprocess.Popen
    link: Path
    printed: Path

    @property
    def url(self):
        return f"{self.client.base_url}/v1/predict"

    def replicas(self):
        return [p for p in session_processes(self.process) if "ray::ServeRepl" in p.name()]

    def point_at(self, model):
        self.link.with_name("next").symlink_to(model)
        self.link.with_name("next").replace(self.link)

    def wait_to_say(self, text):
        wait_until(lambda: text in self.printed.read_text(), self.process)


@pytest.fixture(scope="module")
def server(demo, tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("serve")
    link, printed = folder / "current", folder / "printed"
    link.symlink_to(demo[0] / "model")
    command = *AD_RAY, "serve", link, "--port", port, "--replicas", 2, "--logs", folder
    with (
        printed.open("w") as stderr,
        background(*command, stderr=stderr) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        server = Server(client, process, link, printed)
        server.wait_to_say("Ready")
        yield server


def assert_same_answer(over_http, from_command):
    answer = over_http.raise_for_status().json()
    assert answer.keys() == from_command.keys() - {"file", "files"}
    assert answer["probabilities"] == pytest.approx(from_command["probabilities"], abs=1e-4)
    for key in ("label", "plausible", "level", "slices", "calibrated_for", "sat_out", "model"):
        assert answer[key] == from_command[key]
    for key in ("age", "age_from", "adjusted_for_age", "notes"):
        assert answer[key] == from_command[key]


def test_predict_and_http_agree(demo, server, subject):
    def predict(*arguments):
        return map(json.loads, ad_ray("predict", demo[0], *arguments, "--json").stdout.splitlines())

    for file, line in zip(subject[:3], predict(*subject[:3]), strict=True):
        assert (line["file"], line["level"], line["synthetic_model"]) == (str(file), "slice", True)
        assert_same_answer(server.client.post(server.url, content=file.read_bytes()), line)
        named = {"file": ("jane-doe.jpg", file.read_bytes())}
        assert_same_answer(server.client.post(server.url, files=named), line)
    (line,) = predict(*subject, "--person", "--age", AGE)
    assert (line["level"], line["slices"]) == ("person", 16)
    files = [("file", file.read_bytes()) for file in subject]
    assert_same_answer(server.client.post(server.url, files=files, data={"age": AGE}), line)
    assert_same_answer(server.client.post(server.url, files=files, params={"age": AGE}), line)


def listeners(leader):
    for process in session_processes(leader):
        with suppress(psutil.NoSuchProcess):
            yield from ((process, c.laddr) for c in process.net_connections() if not c.raddr)


def test_every_port_is_on_loopback(server):
    hosts = {address.ip.removeprefix("::ffff:") for _, address in listeners(server.process)}
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts)


def test_the_embedded_ray_wants_its_token(server):
    gcs, address = next(p for p in listeners(server.process) if p[0].name() == "gcs_server")
    code = f"import ray; ray._raylet.GcsClient('127.0.0.1:{address.port}').get_all_node_info(5)"

    def ask(token):
        env = {**os.environ, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
        return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)

    assert ask(gcs.environ()["RAY_AUTH_TOKEN"]).returncode == 0
    assert "Authentication" in ask("not-the-token").stderr


def test_a_taken_port_is_named(demo, server):
    port = server.client.base_url.port
    assert f"port {port}" in refusal("serve", demo[0] / "model", "--port", port)


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux's memory limits")
def test_huge_inputs_are_refused_under_a_memory_cap(server, subject):
    replicas = server.replicas()
    uncapped = replicas[0].rlimit(psutil.RLIMIT_DATA)
    for replica in replicas:
        replica.rlimit(psutil.RLIMIT_DATA, (replica.memory_info().data + 150 * 10**6, uncapped[1]))
    try:
        assert status_of_oversized(server.client.base_url.port) == 413
        for content in (black_png(30_000), bytes(300 * 10**6), iter([bytes(10**6)] * 300)):
            assert server.client.post(server.url, content=content).status_code == 413
        assert server.client.post(server.url, content=subject[0].read_bytes()).is_success
    finally:
        for replica in replicas:
            replica.rlimit(psutil.RLIMIT_DATA, uncapped)


def test_under_overload_every_reply_is_200_or_429_and_all_are_counted(server, subject):
    def counted():
        text = server.client.get("/metrics").text
        found = re.findall(r'_total{route="/v1/predict",status="(\d+)"} (\d+)', text)
        return Counter({int(status): int(count) for status, count in found})

    async def ask(session):
        form = aiohttp.FormData()
        for file in subject[:4]:
            form.add_field("file", file.read_bytes(), filename="jane-doe.jpg")
        async with session.post(server.url, data=form) as reply:
            assert ("error" in await reply.json()) == ("Retry-After" in reply.headers)
            return reply.status

    async def crowd():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=640)) as session:
            return Counter(await asyncio.gather(*(ask(session) for _ in range(1280))))

    before, statuses = counted(), asyncio.run(crowd())
    assert set(statuses) == {200, 429}
    counted()  # Gives a busy replica time to report.
    assert counted() - before == statuses


def test_a_rollout_fails_no_request_and_a_broken_bundle_changes_nothing(demo, server, subject):
    new, broken = (
        edited_bundle(
            demo[0] / "model", server.link.with_name(n), lambda i, n=n: i["card"].update(n=n)
        )
        for n in ("new", "broken")
    )
    (broken / "small-cnn-fold-0.safetensors").write_bytes(b"cut short")
    ids = [load_bundle(model).id for model in (demo[0], new)]
    with steady_load(server.url, subject[0].read_bytes()) as outcomes:
        server.point_at(new)
        server.wait_to_say(f"Now serving model {ids[1]}")
        server.point_at(broken)
        server.wait_to_say(f"Still serving model {ids[1]}")
        wait_until(lambda: len(server.replicas()) == 2, server.process)
    assert set(outcomes) == set(ids) and outcomes[-1] == ids[1]


def test_killed_replicas_come_back_though_the_folder_is_now_broken(server, subject):
    with steady_load(server.url, subject[0].read_bytes()) as outcomes:
        wait_until(lambda: outcomes, server.process)
        for replica in server.replicas():
            replica.kill()
        seen = len(outcomes)
        wait_until(lambda: outcomes[seen:][-100:] == outcomes[:1] * 100, server.process)
    assert isinstance(outcomes[0], str)


def test_it_stops_cleanly_having_logged_no_name_and_no_scan(server, subject):
    server.client.post(f"{server.url}?jane-doe", files={"file": ("jane-doe.jpg", b"jane-doe")})
    server.client.get("/jane-doe.jpg")
    for age, status in ((AGE, 200), (f"-{AGE}", 422)):
        reply = server.client.post(server.url, content=subject[0].read_bytes(), params={"age": age})
        assert reply.status_code == status
    assert AGE not in server.client.get("/metrics").text
    server.process.terminate()
    assert server.process.wait(60) == 143
    assert session_processes(server.process) == []
    logs = next(server.link.parent.glob("ad-ray-serve-logs-*"))
    kept = b"".join(file.read_bytes() for file in logs.rglob("*") if file.is_file())
    assert b"Finished initializing replica" in kept
    assert b"jane-doe" not in kept and subject[0].read_bytes()[700:730] not in kept
    assert AGE.encode() not in kept + server.printed.read_bytes()

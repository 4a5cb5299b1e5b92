"""The routes and their limits."""

import asyncio
import io
import socket
import threading
import tracemalloc
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from endpoint_helpers import FOREIGN, POSTS, assert_only_local_requests_are_answered, endpoint
from helpers import black_png, encode, refusal
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ad_ray.data.formats.picture import decode
from ad_ray.distributed.replica import _batching
from ad_ray.endpoint.api_key import key_from_environment, require_key_beyond_loopback
from ad_ray.errors import BadImageError, UserError
from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor
from ad_ray.recipes.schema import AXIAL


@pytest.fixture(scope="module")
def predictor(demo):
    return Predictor(load_bundle(demo[0]))


@pytest.fixture(scope="module")
def client(predictor):
    with endpoint(predictor) as client:
        yield client


@pytest.fixture(scope="module")
def scan(subject):
    return subject[0].read_bytes()


@pytest.mark.parametrize("route", POSTS)
def test_bad_requests_get_their_cause_as_json(client, scan, route):
    broken_form = {"content": scan, "headers": {"content-type": "multipart/form-data; boundary=x"}}
    head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    cut_short = {**broken_form, "content": head + scan + b"\r\n--x\r\n"}
    for status, cause, request in [
        (400, "cut short", cut_short),
        (422, "empty", {"content": b""}),
        (422, "damaged", {"content": scan[:1500]}),
        (422, "unlike", {"content": encode(255 - decode(scan))}),
        (415, "not a readable JPEG, PNG", {"content": b"plain text"}),
        (400, "field 'file'", {"files": {"image": scan}}),
        (413, "256 slices", {"files": [("file", scan)] * 257}),
        (400, "cannot be read", broken_form),
    ]:
        response = client.post(route, **request)
        assert response.status_code == status and cause in response.json()["error"]
    assert client.post(route, content=scan).status_code == 200
    assert client.get(route).json()["error"] == "Method Not Allowed"


def test_a_form_with_too_many_files_is_refused(predictor, scan):
    with endpoint(predictor, files=2) as client:
        reply = client.post("/v1/predict", files=[("file", scan)] * 3)
    assert reply.status_code == 400 and "Too many files" in reply.json()["error"]


def test_huge_inputs_are_refused_without_being_held(predictor):
    bomb, megabyte = black_png(30_000), bytes(10**6)
    declared = {"content-length": str(200 * 10**6)}
    with endpoint(predictor, body_bytes=150 * 10**6) as client:
        for request in [
            {"content": bomb},
            {"content": iter([megabyte] * 200), "headers": declared},
            {"content": iter([megabyte] * 200)},
        ]:
            tracemalloc.start()
            try:
                assert client.post("/v1/predict", **request).status_code == 413
                assert tracemalloc.get_traced_memory()[1] < 10 * 10**6
            finally:
                tracemalloc.stop()


@settings(max_examples=60)
@given(place=st.floats(0, 1), junk=st.binary(max_size=8), cut=st.integers(0, 50))
def test_no_damage_to_a_form_gives_a_server_error(client, scan, place, junk, cut):
    head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    form, at = head + scan + b"\r\n--x--\r\n", int(place * (len(head) + 200))
    headers = {"content-type": "multipart/form-data; boundary=x"}
    reply = client.post("/v1/predict", content=form[:at] + junk + form[at + cut :], headers=headers)
    assert reply.status_code in (200, 400, 413, 415, 422) and reply.json()


def test_the_overlay_is_for_the_answer_or_the_class_asked_for(client, scan):
    label = client.post("/v1/predict", content=scan).json()["label"]
    plain = client.post("/v1/explain", files={"file": scan})
    assert plain.headers["content-type"] == "image/png"
    assert Image.open(io.BytesIO(plain.content)).mode == "RGB"

    def explain(name):
        return client.post("/v1/explain", content=scan, params={"label": name})

    classes = client.get("/v1/model").json()["classes"]
    with ThreadPoolExecutor() as pool:
        same = [reply.content == plain.content for reply in pool.map(explain, classes)]
    assert same == [name == label for name in classes]
    assert explain("Other").status_code == 422


def test_maps_are_for_the_answer_of_the_whole_upload(demo, subject):
    asked = []

    class Watched(Predictor):
        def explain(self, slices, images, label, age=None):
            asked.append((len(images), label, len(slices)))
            return super().explain(slices, images, label, age)

    predictor, files = Watched(load_bundle(demo[0])), [("file", f.read_bytes()) for f in subject]
    images = [decode(content) for _, content in files]
    with endpoint(predictor) as client:
        label = client.post("/v1/predict", files=files).json()["label"]
        one = client.post("/v1/explain", files=files, params={"slice": 3})
        assert asked == [(1, label, 16)]
        every = client.post("/v1/slices", files=files)
        plain = client.post("/v1/slices", files=files, params={"overlay": False}).json()
    assert asked[1:] == [(16, label, 16)]
    prepared = predictor.check_and_preprocess({AXIAL: images})
    assert [one.content] == predictor.explain(prepared, images[3:4], label)
    assert (every.json()["label"], every.headers["cache-control"]) == (label, "no-store")
    slices = every.json()["slices"]
    assert [b64decode(s["map"]) for s in slices] == predictor.explain(prepared, images, label)
    assert [s["file"] for s in slices] == list(range(16))
    np.testing.assert_array_equal([decode(b64decode(s["image"])) for s in slices], images)
    assert plain == {"label": None, "slices": [s | {"map": None} for s in slices]}


def test_two_people_in_one_request_are_refused(demo, subject, other_subject):
    files = [("file", file.read_bytes()) for file in (*subject, *other_subject)]
    with endpoint(Predictor(load_bundle(demo[0]))) as client:
        for route in ("/v1/predict", "/v1/slices"):
            reply = client.post(route, files=files)
            assert reply.status_code == 422 and "more than one person: file " in reply.text


@pytest.mark.parametrize("batching", [False, True])
def test_a_fault_of_the_whole_request_is_422_and_blames_no_file(demo, scan, batching):
    class Refusing(Predictor):
        def predict(self, slices, age):
            raise BadImageError("The slices are of two people.")

    predictor = Refusing(load_bundle(demo[0]))
    batched = (lambda *asked: asyncio.to_thread(predictor.predict, *asked)) if batching else None
    with endpoint(predictor, batched=batched) as client:
        for route in POSTS:
            reply = client.post(route, content=scan)
            assert reply.status_code == 422
            assert reply.json() == {"error": "The slices are of two people."}


def test_a_refused_request_fails_no_other_of_its_batch(demo, scan, monkeypatch):
    # Serve's batching asks for its replica, but needs no cluster.
    replica = SimpleNamespace(_deployment_config=SimpleNamespace(max_ongoing_requests=3))
    monkeypatch.setattr("ray.serve.get_replica_context", lambda: replica)
    batches = []

    class RefusingPairs(Predictor):
        def predict_many(self, subjects, ages):
            batches.append(len(subjects))
            if any(len(slices) == 2 for slices in subjects):
                raise BadImageError("The slices are of two people.")
            return super().predict_many(subjects, ages)

    predictor = RefusingPairs(load_bundle(demo[0]))
    slices = predictor.prepare_scan([scan])

    async def ask():
        requests = map(_batching(predictor, 3), (slices, slices * 2, slices * 3), (61, 72, None))
        return await asyncio.gather(*requests, return_exceptions=True)

    one, two, three = asyncio.run(ask())
    assert batches[0] == 3 and isinstance(two, BadImageError)
    assert (one, three) == (predictor.predict(slices, 61), predictor.predict(slices * 3))


def test_the_model_card_and_openapi(client, scan):
    card, answer = client.get("/v1/model").json(), client.post("/v1/predict", content=scan).json()
    assert "fold models" in card["holds"] and "Cross-validated" in card["scores"]
    assert card["synthetic"] and card["calibrated"] and card["checks_input"]
    assert (card["subject"]["count"], card["id"]) == (60, answer["model"])
    spec, of_a_regression = client.get("/openapi.json").json(), ("target", "value", "interval")
    assert {*POSTS, "/v1/model", "/healthz", "/metrics"} == set(spec["paths"])
    assert set(spec["components"]["schemas"]["Answer"]["properties"]) == {*answer, *of_a_regression}
    for route in POSTS:
        assert "age" in [one["name"] for one in spec["paths"][route]["post"]["parameters"]]
    assert "multipart/form-data" in spec["paths"]["/v1/predict"]["post"]["requestBody"]["content"]


def test_metrics_count_replies_and_hold_no_users_text(predictor, scan):
    with endpoint(predictor) as client:
        for content in (scan, scan, b"text"):
            client.post("/v1/predict", content=content)
        client.get("/jane-doe.jpg")
        text = client.get("/metrics").text
    assert 'ad_ray_requests_total{route="/v1/predict",status="200"} 2.0' in text
    assert 'ad_ray_request_seconds_count{route="/v1/predict"} 3.0' in text
    assert 'route="other",status="404"' in text and "jane" not in text


def test_a_key_guards_everything_about_the_model(predictor, scan, monkeypatch):
    monkeypatch.setenv("AD_RAY_API_KEY", "open sesame\n")
    with endpoint(predictor, key_from_environment()) as client:
        for route in (*POSTS, "/v1/model", "/metrics", "/%761/model"):
            method = "POST" if route in POSTS else "GET"
            for status, headers in [
                (401, {}),
                (401, {"Authorization": "Bearer open"}),
                (401, {"X-API-Key": b"\xff"}),
                (200, {"Authorization": "Bearer open sesame"}),
                (200, {"X-API-Key": "open sesame"}),
            ]:
                assert (
                    client.request(method, route, content=scan, headers=headers).status_code
                    == status
                )
        assert all(client.get(route).is_success for route in ("/", "/docs", "/healthz"))


def test_without_a_key_no_other_site_is_answered(client, scan):
    assert_only_local_requests_are_answered(client, scan)
    assert client.get("/healthz", headers={"Host": "[::1"}).status_code == 403
    with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as probe:
        probe.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert probe.recv(99).startswith(b"HTTP/1.1 200")


def test_with_a_key_any_host_name_is_answered(predictor, scan, monkeypatch):
    monkeypatch.setenv("AD_RAY_API_KEY", "open sesame")
    with endpoint(predictor, key_from_environment()) as client:
        for headers in FOREIGN:
            keyed = headers | {"X-API-Key": "open sesame"}
            assert client.post("/v1/predict", content=scan, headers=keyed).is_success
            assert client.get("/healthz", headers=headers).is_success


def test_another_address_needs_a_key(demo):
    for host in ("127.0.0.1", "::1", "localhost"):
        require_key_beyond_loopback(host, None)
    for host in ("0.0.0.0", "::", "", None, "192.0.2.1", "localhost.example"):
        require_key_beyond_loopback(host, b"digest")
        with pytest.raises(UserError, match="AD_RAY_API_KEY"):
            require_key_beyond_loopback(host, None)
    assert "needs an API key" in refusal("serve", demo[0], "--host", "0.0.0.0")


@pytest.mark.parametrize("limit", [{"requests": 2}, {"held_bytes": 25_000}])
def test_a_full_server_says_when_to_retry_and_stays_healthy(predictor, scan, limit):
    arrived, release = threading.Semaphore(0), threading.Event()
    padded = scan.ljust(10_000, b"\0")

    async def stalled(slices, age):
        arrived.release()
        await asyncio.to_thread(release.wait, 60)
        return predictor.predict(slices)

    with endpoint(predictor, batched=stalled, **limit) as client, ThreadPoolExecutor() as pool:
        assert client.post("/v1/predict", content=b"bad").status_code == 415
        waiting = [pool.submit(client.post, "/v1/predict", content=padded) for _ in range(2)]
        assert all(arrived.acquire(timeout=60) for _ in waiting)
        refused = client.post("/v1/predict", content=padded)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert refused.json()["error"] and client.get("/healthz").is_success
        release.set()
        assert [one.result().status_code for one in waiting] == [200, 200]
        assert client.post("/v1/predict", content=padded).status_code == 200


def test_a_stalled_upload_blocks_nobody_and_runs_out_of_time(predictor, scan):
    with (
        endpoint(predictor, requests=1, held_bytes=20_000, upload_seconds=1) as client,
        socket.create_connection(("127.0.0.1", client.base_url.port), 60) as stalled,
    ):
        head = b"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 19999\r\n\r\n"
        stalled.sendall(head + b"so")
        assert client.post("/v1/predict", content=scan).status_code == 200
        assert stalled.recv(99).startswith(b"HTTP/1.1 408")


def test_a_requests_pixels_and_time_are_limited(predictor, scan):
    with endpoint(predictor, pixels=2 * decode(scan).size) as client:
        statuses = [client.post("/v1/predict", files=[("file", scan)] * n) for n in (2, 3)]
        assert [reply.status_code for reply in statuses] == [200, 413]
    with endpoint(predictor, queue_seconds=-1) as client:
        assert client.post("/v1/predict", content=scan).status_code == 429
    with endpoint(predictor, batched=lambda *_: asyncio.sleep(60), answer_seconds=0.2) as client:
        assert client.post("/v1/predict", content=scan).status_code == 504

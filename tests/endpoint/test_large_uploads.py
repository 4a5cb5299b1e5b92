"""Bodies on disk, forms and zips: what they may hold, and what they may cost."""

import asyncio
import errno
import io
import pickle
import random
import select
import socket
import struct
import time
import tracemalloc
import zipfile
from contextlib import closing

import nibabel
import numpy as np
import pytest
from archive_helpers import CLUTTER, zipped
from endpoint_helpers import endpoint
from hypothesis import given
from hypothesis import strategies as st
from urllib3 import encode_multipart_formdata

from ad_ray.endpoint import uploads
from ad_ray.endpoint.body import MOST_BYTES_IN_MEMORY, Body
from ad_ray.endpoint.gate import ProxyGate
from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor

MIB = 2**20


@pytest.fixture(scope="module")
def predictor(demo):
    return Predictor(load_bundle(demo[0]))


@pytest.fixture(scope="module")
def client(predictor):
    with endpoint(predictor) as client:
        yield client


@pytest.fixture(scope="module")
def slices(subject):
    return {f"Jane Doe/{file.name}": file.read_bytes() for file in sorted(subject)}


NEAR_BOUNDARIES = st.lists(st.sampled_from([b"\r", b"\n", b"-", b"\r\n--xy", b"--x", b"a"]))


@given(st.lists(NEAR_BOUNDARIES, min_size=1, max_size=4), st.integers(1, 80))
def test_a_forms_files_are_found_wherever_its_chunks_end(pieces, chunk_bytes):
    files = [b"".join([*some, b"."]) for some in pieces]
    fields = [("other", "text"), ("age", "72.5"), *(("file", ("name", file)) for file in files)]
    content, kind = encode_multipart_formdata(fields, "xyz")
    with closing(Body()) as body, pytest.MonkeyPatch.context() as patch:
        patch.setattr(uploads, "_CHUNK_BYTES", chunk_bytes)
        body.append(content)
        found = uploads.split_body(body, kind, 4)
        assert [part.read(10**6) for part in found.files] == files
        assert [part.read(10**6) for part in found.ages] == [b"72.5"]


def test_a_zip_of_slices_gets_their_answer(client, slices):
    expected = client.post("/v1/predict", files=[("file", one) for one in slices.values()]).json()
    content = zipped(slices | CLUTTER | {"Jane Doe/notes.txt": b"text"})
    assert client.post("/v1/predict", content=content).json() == expected
    assert client.post("/v1/predict", files={"file": content}).json() == expected
    shown = client.post("/v1/slices?overlay=false", content=content).json()["slices"]
    assert [one["file"] for one in shown] == [None] * len(slices)


def declaring(size, content):
    """The zip, with its last file's size replaced in the list at its end."""
    at = content.rindex(b"PK\1\2") + 24
    return content[:at] + struct.pack("<I", size) + content[at + 4 :]


def test_bad_zips_are_refused_in_little_memory_and_name_no_file(client, slices):
    zeros, good = zipped({"Jane.dcm": bytes(40 * MIB)}), zipped(slices)
    listing = struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 1, 1, 9 * MIB, 4, 0)
    for status, cause, content in [
        (413, "200 times its size", declaring(200 * MIB, zeros)),
        (422, "damaged", declaring(1000, zeros)),
        (413, "too many files", b"PK\3\4" + bytes(9 * MIB) + listing),
        (422, "cut short", good[:-100]),
        (422, "damaged", good[:200] + b"damage" + good[206:]),
        (422, "no files", zipped({})),
        (422, "other than deflate", zipped(slices, zipfile.ZIP_BZIP2)),
        (422, "leave its folder", zipped({"../Jane.dcm": b"text"})),
        (422, "no T1 scan", zipped({"Jane.zip": good})),
    ]:
        tracemalloc.start()
        try:
            reply = client.post("/v1/predict", content=iter(io.BytesIO(content).read1, b""))
            assert tracemalloc.get_traced_memory()[1] < 30 * MIB
        finally:
            tracemalloc.stop()
        assert reply.status_code == status and cause in reply.text and "Jane" not in reply.text


def test_the_limits_count_what_is_inside_all_the_zips(predictor, slices):
    form = [("file", zipped(slices))] * 2
    size = sum(map(len, slices.values()))
    for limit in ({"files": 2 * len(slices) - 1}, {"unpacked_bytes": 2 * size - 1}):
        with endpoint(predictor, **limit) as client:
            assert client.post("/v1/predict", files=form[:1]).status_code == 200
            assert client.post("/v1/predict", files=form).status_code == 413


def test_too_many_volumes_to_choose_from_are_refused_by_their_headers(client):
    header = nibabel.Nifti1Image(np.zeros((400, 400, 400), np.uint8), np.eye(4)).to_bytes()[:999]
    reply = client.post("/v1/predict", files=[("file", header)] * 17)
    assert reply.status_code == 413 and "which is the T1" in reply.json()["error"]


def test_no_damage_to_a_zip_gives_a_server_error_or_a_name(client, slices):
    good, rng = zipped(dict(list(slices.items())[:2])), random.Random(0)
    listing = good.index(b"PK\1\2")
    for _ in range(150):
        content = bytearray(good)
        for _ in range(rng.randint(1, 3)):
            place = rng.choice([rng.randrange(4, 40), rng.randrange(listing, len(good))])
            content[place] = rng.choice([0, 1, 255, rng.randrange(256)])
        reply = client.post("/v1/predict", content=bytes(content))
        assert reply.status_code in (200, 413, 415, 422) and "Jane" not in reply.text


def begin_upload(client, declared, sent):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), 60)
    head = f"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {declared}\r\n\r\n"
    connection.sendall(head.encode() + bytes(sent))
    return connection


def test_large_bodies_share_the_disk_and_leave_room_for_slices(predictor, slices):
    scan, large = next(iter(slices.values())), bytes(3 * MIB)

    def wait_for(status):
        assert status in (client.post("/v1/predict", content=large).status_code for _ in range(600))

    def is_refused_unread():
        with begin_upload(client, len(large), 0) as declared:
            return bool(select.select([declared], [], [], 0.2)[0])

    with endpoint(predictor, spooled_bytes=5 * MIB, held_bytes=MOST_BYTES_IN_MEMORY) as client:
        with begin_upload(client, 4 * MIB, 0) as stalled:
            wait_for(415)  # What is only declared takes no room.
            stalled.sendall(large)
            # A whole body could take the room first, and have the stalled one refused instead.
            assert any(is_refused_unread() for _ in range(100))
            assert client.post("/v1/predict", content=large).status_code == 429
            assert client.post("/v1/predict", content=scan).is_success
        wait_for(415)


def test_a_large_upload_earns_time_only_while_it_goes_on(predictor):
    with endpoint(predictor, upload_seconds=1, upload_bytes_a_second=1) as client:
        with begin_upload(client, 3 * MIB + 15, 3 * MIB) as slow:
            for _ in range(15):
                time.sleep(0.1)
                slow.sendall(b"\0")
            assert slow.recv(99).startswith(b"HTTP/1.1 415")
        with begin_upload(client, 4 * MIB, 3 * MIB) as stalled:
            assert stalled.recv(99).startswith(b"HTTP/1.1 408")


def test_a_full_disk_is_named_and_stops_no_slice(client, slices, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tempfile.TemporaryFile", full)
    reply = client.post("/v1/predict", content=bytes(3 * MIB))
    assert reply.status_code == 507 and "No space left" in reply.json()["error"]
    assert client.post("/v1/predict", content=next(iter(slices.values()))).is_success


def test_the_proxy_holds_little_of_a_body_that_no_replica_fetches():
    content = random.Random(0).randbytes(10 * MIB)

    async def proxy(scope, receive, send):
        """As Serve's does: it queues all that it can get, and pickles that when asked."""
        queue, fetched = [], []

        async def fill():
            while True:
                queue.append(await receive())

        filling = asyncio.create_task(fill())
        while not fetched or fetched[-1]["more_body"]:
            await asyncio.sleep(0.01)
            assert sum(len(message["body"]) for message in queue) <= MOST_BYTES_IN_MEMORY
            fetched += pickle.loads(pickle.dumps(queue))
            queue.clear()
        filling.cancel()
        assert {type(message) for message in fetched} == {dict}
        await send(b"".join(message["body"] for message in fetched))

    async def ask():
        arriving, sent = asyncio.Queue(), asyncio.Queue()
        arriving.put_nowait({"type": "http.request", "body": content})
        scope = {"type": "http", "path": "/v1/predict", "headers": []}
        async with asyncio.timeout(60):
            await ProxyGate(proxy)(scope, arriving.get, sent.put)
        return sent.get_nowait()

    assert asyncio.run(ask()) == content

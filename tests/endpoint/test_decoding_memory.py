"""What decoding takes, and how a replica shares that among requests."""

import asyncio
import gc
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cv2
import numpy as np
import pytest
from endpoint_helpers import POSTS, endpoint
from helpers import encode
from pydicom import uid
from starlette.exceptions import HTTPException
from volume_helpers import (
    analyze_pair,
    dicom_bytes,
    dicom_series,
    dicom_slices,
    nifti_bytes,
    phantom_volume,
)

from ad_ray.data.formats import dicom
from ad_ray.data.formats.picture import decode
from ad_ray.data.formats.reading import peek
from ad_ray.endpoint.memory import Memory
from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor
from ad_ray.preprocessing.memory import decoding_bytes
from ad_ray.preprocessing.slicing import decode_slices

HEAD = phantom_volume("NonDemented", np.random.default_rng(0))
LARGE = cv2.resize(HEAD[40], (1024, 1024))


@contextmanager
def tracing():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def peak_of(contents, read=decode_slices):
    read(contents)  # Imports are not part of it.
    with tracing():
        read(contents)
        return tracemalloc.get_traced_memory()[1]


def deflated_frames():
    tags = dicom_slices(HEAD)[0]
    frames = np.ascontiguousarray(HEAD.T.repeat(2, 0), np.uint16)
    tags.set_pixel_data(frames, "MONOCHROME2", 16)
    tags.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    return [dicom_bytes(tags)]


SCANS = {
    "nifti": lambda: [nifti_bytes(np.where(HEAD, HEAD, np.nan), "PIL")],
    "no-background": lambda: [nifti_bytes(np.pad(HEAD // 2 + 120, 1))],
    "analyze": lambda: analyze_pair(HEAD),
    "series": lambda: dicom_series(HEAD),
    "deflated-frames": deflated_frames,
    "stretched-slice": lambda: [nifti_bytes(HEAD[:, :, 40:41], voxel_mm=(1, 99, 1))],
    "float-tiff": lambda: [encode(LARGE.astype(np.float32), "TIFF")],
    "16-bit-png": lambda: [encode(LARGE.astype(np.uint16) * 16)],
}


@pytest.mark.parametrize("name", SCANS)
def test_the_headers_tell_the_most_that_decoding_takes(name):
    contents = SCANS[name]()
    peak = peak_of(contents)
    assert peak <= decoding_bytes([peek(content) for content in contents]) < 8 * peak


def test_a_volume_is_in_memory_once():
    volume = np.pad(HEAD, [(84, 85), (76, 77), (88, 89)]).astype(np.int16)
    assert peak_of([nifti_bytes(volume, "PIL")]) < 5.5 * volume.size


def test_the_headers_of_a_series_are_not_kept():
    def peak_with(private_tags):
        slices = dicom_slices(HEAD)[::5]
        for tags in slices:
            for number in range(private_tags):
                tags.add_new((0x0011, 0x1000 + number), "UN", b"")
        return peak_of(list(map(dicom_bytes, slices)), dicom.read)

    assert peak_with(1000) < peak_with(0) + 2 * 2**20


def test_six_of_the_largest_volumes_at_once_take_no_more_than_the_limit(demo):
    head = HEAD.repeat(4, 0).repeat(4, 1).repeat(4, 2)
    volume = nifti_bytes(np.pad(head, [(24, 24), (0, 0), (40, 40)]))
    patient = {"queue_seconds": 600, "answer_seconds": 600}
    with endpoint(Predictor(load_bundle(demo[0])), **patient) as client, tracing():

        def send(route):
            return client.post(route, content=volume, timeout=600).status_code

        with ThreadPoolExecutor(6) as pool:
            assert set(pool.map(send, ["/v1/predict", "/v1/explain?overlay=false"] * 3)) == {200}
        assert tracemalloc.get_traced_memory()[1] < 2**29


class Pausing(Predictor):
    """Holds each request where its scan has just been decoded."""

    def __init__(self, bundle):
        super().__init__(bundle)
        self.arrived, self.go = threading.Semaphore(0), threading.Event()

    def check_and_preprocess(self, views):
        self.arrived.release()
        self.go.wait(60)
        return super().check_and_preprocess(views)


@pytest.fixture(scope="module")
def large(subject):
    """Decoding it is counted as 20 MiB."""
    return encode(cv2.resize(decode(subject[0].read_bytes()), (1024, 1024)))


def test_every_route_waits_for_memory_while_small_requests_pass(demo, large):
    predictor, limits = Pausing(load_bundle(demo[0])), {"decoded_bytes": 30 * 2**20}
    with endpoint(predictor, queue_seconds=1, **limits) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(client.post, "/v1/predict", content=large)
        assert predictor.arrived.acquire(timeout=60)
        assert [client.post(route, content=large).status_code for route in POSTS] == [429] * 3
        assert client.post("/v1/predict", content=b"text").status_code == 415
        predictor.go.set()
        assert first.result().is_success and client.post("/v1/predict", content=large).is_success


def test_a_request_that_ran_out_of_time_holds_its_memory_until_its_thread_ends(demo, large):
    predictor = Pausing(load_bundle(demo[0]))
    with endpoint(predictor, decoded_bytes=1, queue_seconds=1, answer_seconds=3) as client:
        assert client.post("/v1/predict", content=large).status_code == 504
        assert client.post("/v1/predict", content=b"text").status_code == 429
        predictor.go.set()
        assert 415 in (client.post("/v1/predict", content=b"text").status_code for _ in range(60))


def test_slices_that_wait_for_a_batch_are_counted_but_not_their_decoding(demo, subject, large):
    predictor = Predictor(load_bundle(demo[0]))
    arrived, go = threading.Semaphore(0), threading.Event()

    async def stalled(slices, age):
        arrived.release()
        await asyncio.to_thread(go.wait, 60)
        return predictor.predict(slices)

    limits = {"decoded_bytes": 21 * 2**20, "queue_seconds": 1}
    with endpoint(predictor, batched=stalled, **limits) as client, ThreadPoolExecutor() as pool:
        waiting = []
        for files in ([large], [large], [file.read_bytes() for file in subject] * 8):
            form = [("file", file) for file in files]
            waiting.append(pool.submit(client.post, "/v1/predict", files=form))
            assert arrived.acquire(timeout=60)
        assert client.post("/v1/predict", content=large).status_code == 429
        go.set()
        assert all(one.result().is_success for one in waiting)
        assert client.post("/v1/predict", content=large).is_success


def test_a_refused_volume_is_freed_at_once(demo):
    blank = nifti_bytes(np.zeros((200, 200, 200), np.uint8))
    with endpoint(Predictor(load_bundle(demo[0]))) as client, tracing():
        gc.disable()
        try:
            for route in POSTS[:2]:
                assert "blank" in client.post(route, content=blank).json()["error"]
            assert tracemalloc.get_traced_memory()[0] < 200**3
        finally:
            gc.enable()


def test_a_small_request_does_not_pass_a_large_one_that_waits():
    memory, forever = Memory(10), threading.TIMEOUT_MAX
    memory.reserve("running", 5, forever)
    with ThreadPoolExecutor() as pool:
        large = pool.submit(memory.reserve, "large", 99, forever)
        try:
            with pytest.raises(HTTPException, match="429"):
                for _ in range(10**7):  # Until the large one has begun to wait.
                    memory.reserve("small", 1, 0)
                    memory.release("small")
        finally:
            memory.release("running")
        large.result()

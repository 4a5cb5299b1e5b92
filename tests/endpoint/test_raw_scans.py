"""Raw heads over HTTP, alone and within an exported study."""

import io
import threading
import zipfile
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import heads
import numpy as np
import pytest
from archive_helpers import zipped
from endpoint_helpers import endpoint
from exported_study import PATIENT, head, model_for_heads, series, study, t1_files
from PIL import Image

from ad_ray.data.formats.picture import decode
from ad_ray.endpoint.memory import Memory
from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor
from ad_ray.preprocessing import slicing
from ad_ray.preprocessing.t1.chain import memory_needed
from ad_ray.recipes.schema import AXIAL


@pytest.fixture(scope="module")
def predictor(demo, tmp_path_factory):
    return Predictor(load_bundle(model_for_heads(demo, tmp_path_factory.mktemp("raw") / "model")))


@pytest.fixture(scope="module")
def calls():
    """Lists the chain's calls. The real chain runs, but only once for the same scan."""
    prepare, results, calls = slicing.prepare_t1, {}, []

    def remembering(scan, device):
        calls.append(key := (scan.voxels.tobytes(), scan.affine.tobytes()))
        if key not in results:
            results[key] = prepare(scan, device)
        return results[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(slicing, "prepare_t1", remembering)
        yield calls


@pytest.fixture(scope="module")
def client(predictor, calls):
    with endpoint(predictor) as client:
        yield client


def as_form(files):
    return [("file", content) for content in files.values()]


def test_a_study_gets_its_t1s_answer_as_a_zip_and_as_files(predictor, client):
    expected = predictor.predict(predictor.prepare_scan(t1_files())).probabilities
    with_viewer = study() | {"viewer.jar": zipped({"../main.class": b"code"})}
    for request in ({"content": zipped(study())}, {"files": as_form(with_viewer)[::-1]}):
        reply = client.post("/v1/predict", **request)
        assert reply.json()["probabilities"] == expected and reply.json()["slices"] == 32
        assert "FLAIR" in " ".join(reply.json()["notes"]) and "Doe" not in reply.text
    alone = client.post("/v1/predict", content=heads.nifti_bytes(head())).json()
    assert alone["probabilities"] == pytest.approx(expected, abs=0.01) and not alone["notes"]


def test_one_preparation_gives_the_answer_the_maps_and_the_preview(predictor, client, calls):
    content, before = zipped(study()), len(calls)
    reply = client.post("/v1/predict?pictures=true", content=content).json()
    separate = client.post("/v1/slices", content=content).json()
    assert len(calls) == before + 2
    (prepared,) = reply.pop("prepared")
    assert Image.open(io.BytesIO(b64decode(prepared))).format == "JPEG"
    assert (reply.pop("pictures"), reply.pop("map_error")) == (separate, None)
    assert reply == client.post("/v1/predict", content=content).json()
    shown = [decode(b64decode(one["image"])) for one in separate["slices"]]
    np.testing.assert_array_equal(shown, predictor.decode_views(t1_files())[AXIAL])


def test_a_refused_scan_comes_with_its_reason_and_is_left_out_beside_a_sound_one(client):
    cut_off = series(head().voxels[:, :, :72], "MPRAGE", "DICOM/4")
    refused = client.post("/v1/predict?pictures=true", content=zipped(cut_off))
    assert refused.status_code == 422 and refused.headers["cache-control"] == "no-store"
    assert "cut off" in refused.json()["error"] and len(refused.json()["prepared"]) == 1
    plain = client.post("/v1/predict", content=zipped(cut_off)).json()
    assert plain == {"error": refused.json()["error"]}
    sound = client.post("/v1/predict", content=zipped(study())).json()
    for form in (as_form(cut_off | study()), as_form(study() | cut_off)):
        both = client.post("/v1/predict", files=form).json()
        assert both["probabilities"] == sound["probabilities"] and "cut off" in both["notes"][-1]
        assert client.post("/v1/explain?slice=40", files=form).status_code == 422


def test_a_study_with_no_t1_or_of_two_patients_is_refused_unprepared(client, calls):
    flair = {path: content for path, content in study().items() if "/2/" not in path}
    two = study() | series(head().voxels, "MPRAGE", "DICOM/2", "Doe^John")
    before = len(calls)
    for files, cause in ((flair, "FLAIR"), (two, "more than one person")):
        reply = client.post("/v1/predict", content=zipped(files))
        assert reply.status_code == 422 and cause in reply.text and "Doe" not in reply.text
    assert len(calls) == before and PATIENT not in client.get("/metrics").text


def test_slices_and_health_checks_pass_volumes_that_fill_their_queue(
    predictor, subject, calls, monkeypatch
):
    prepare, arrived, go = slicing.prepare_t1, threading.Event(), threading.Event()
    reserved = []

    def paused(scan, device):
        arrived.set()
        go.wait(60)
        return prepare(scan, device)

    monkeypatch.setattr(slicing, "prepare_t1", paused)
    reserve = Memory.reserve
    monkeypatch.setattr(Memory, "reserve", lambda *a: (reserved.append(a[2]), reserve(*a)))
    content, scan = heads.nifti_bytes(head()), subject[0].read_bytes()
    with endpoint(predictor, volume_requests=1) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(client.post, "/v1/predict", content=content)
        assert arrived.wait(60) and reserved[-1] > memory_needed(head().voxels.shape)
        assert client.post("/v1/predict", content=content).status_code == 429
        assert client.post("/v1/predict", content=scan).is_success
        assert client.post("/v1/explain", content=scan).is_success
        assert client.get("/healthz").is_success and not first.done()
        go.set()
        assert first.result().is_success


def test_a_volume_has_longer_to_wait_and_to_be_answered(predictor, calls):
    with endpoint(predictor, queue_seconds=-1, answer_seconds=0) as client:
        large = zipped(study() | {"viewer.exe": bytes(2**25)}, zipfile.ZIP_STORED)
        assert client.post("/v1/predict", content=large).is_success

import ipaddress
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress

import httpx
import numpy as np
import psutil
import pytest
import torch
from helpers import (
    AD_RAY,
    ad_ray,
    background,
    free_port,
    is_serving,
    read_csv,
    refusal,
    session_processes,
    wait_until,
)

from ad_ray.data.cache import Cache, make_shards
from ad_ray.data.manifest import read_source
from ad_ray.errors import UserError
from ad_ray.evaluation.pooling import slice_probabilities
from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor
from ad_ray.models.registry import to_input


@pytest.fixture(scope="module")
def person(demo):
    rows = read_csv(demo[0] / "manifest.csv")
    return [demo[0] / "phantoms" / r["path"] for r in rows if r["subject"] == rows[0]["subject"]]


@pytest.fixture(scope="module")
def server(demo):
    port = free_port()
    with (
        background(*AD_RAY, "serve", demo[0] / "model", "--port", port) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        wait_until(lambda: is_serving(port), process)
        yield client, process
        process.terminate()
        process.wait(60)
        assert session_processes(process) == []


def predict(demo, *arguments):
    lines = ad_ray("predict", demo[0] / "model", *arguments, "--json").stdout.splitlines()
    return [json.loads(line) for line in lines]


def assert_same_answer(over_http, from_command):
    answer = over_http.raise_for_status().json()
    assert answer.pop("probabilities") == pytest.approx(from_command["probabilities"], abs=1e-6)
    assert answer.items() <= from_command.items()


def test_a_file_gives_the_tensor_that_it_had_in_training(demo):
    out, _ = demo
    source, predictor = read_source(out / "phantoms", None), Predictor(out / "model")
    images = source.images[::97]
    for row, path in enumerate(images["path"]):
        for settings, tensor in predictor.prepare((source.root / path).read_bytes()).items():
            trained = Cache(out / "cache").tensor(make_shards(source), settings, images["digest"])
            np.testing.assert_array_equal(tensor, trained[row])


def test_the_bundled_fold_models_give_the_reported_predictions(demo):
    out, _ = demo
    predictor, (index, networks) = Predictor(out / "model"), load_bundle(out / "model")
    for row in read_csv(out / "predictions.csv")[::97]:
        tensors = predictor.prepare((out / "phantoms" / row["path"]).read_bytes())
        logits = [
            folds[int(row["fold"])](to_input(torch.from_numpy(tensors[recipe.preprocessing][None])))
            for recipe, folds in networks.items()
        ]
        probabilities = slice_probabilities(torch.stack(logits).detach().numpy())[0]
        expected = [float(row[f"p_{name}"]) for name in index.classes]
        assert probabilities == pytest.approx(
            expected, abs=2e-3 if torch.cuda.is_available() else 1e-5
        )


def test_predict_and_http_agree(demo, server, person):
    client, _ = server
    for file, line in zip(person[:3], predict(demo, *person[:3]), strict=True):
        assert (line["file"], line["level"], line["synthetic_model"]) == (str(file), "slice", True)
        assert_same_answer(client.post("/v1/predict", content=file.read_bytes()), line)
        assert_same_answer(client.post("/v1/predict", files={"file": file.read_bytes()}), line)
    (line,) = predict(demo, *person, "--person")
    assert (line["level"], line["slices"]) == ("person", 16)
    files = [("file", file.read_bytes()) for file in person]
    assert_same_answer(client.post("/v1/predict", files=files), line)


def test_a_bad_file_does_not_stop_the_others(demo, person, tmp_path):
    shutil.copy(person[0], tmp_path / "good.jpg")
    (tmp_path / "bad.png").write_text("not a scan")
    assert "bad.png" in refusal("predict", demo[0], tmp_path, "--csv", tmp_path / "answers.csv")
    bad, good = read_csv(tmp_path / "answers.csv")
    assert bad["error"] and not bad["label"] and good["label"] and not good["error"]


def test_bad_requests_get_their_cause_as_json(server, person):
    client, _ = server
    scan = person[0].read_bytes()
    for status, request in [
        (422, {"content": b""}),
        (422, {"content": scan[:1500]}),
        (415, {"content": b"plain text"}),
        (413, {"content": bytes(33 * 2**20)}),
        (400, {"files": {"image": scan}}),
        (400, {"content": scan, "headers": {"content-type": "multipart/form-data; boundary=x"}}),
    ]:
        response = client.post("/v1/predict", **request)
        assert (response.status_code, bool(response.json()["error"])) == (status, True)
    assert client.post("/v1/predict", content=scan).status_code == 200


def test_the_model_card(server):
    card = server[0].get("/v1/model").json()
    assert "fold models" in card["holds"] and "Cross-validated" in card["scores"]
    assert card["synthetic"] and card["subject"]["count"] == 60


def listeners(leader):
    for process in session_processes(leader):
        with suppress(psutil.NoSuchProcess):
            yield from (
                (process, c.laddr) for c in process.net_connections() if c.status == "LISTEN"
            )


def test_every_port_is_on_loopback(server):
    hosts = {address.ip.removeprefix("::ffff:") for _, address in listeners(server[1])}
    assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts)


def test_the_embedded_ray_wants_its_token(server):
    gcs, address = next(pair for pair in listeners(server[1]) if pair[0].name() == "gcs_server")
    code = f"import ray; ray._raylet.GcsClient('127.0.0.1:{address.port}').get_all_node_info(5)"

    def ask(token):
        env = {**os.environ, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
        return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)

    assert ask(gcs.environ()["RAY_AUTH_TOKEN"]).returncode == 0
    assert "Authentication" in ask("not-the-token").stderr


def test_a_taken_port_is_named(demo, server):
    port = server[0].base_url.port
    assert f"port {port}" in refusal("serve", demo[0] / "model", "--port", port)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("bundle.json", lambda b: b.replace(b'version": 1', b'version": 2'), "Upgrade"),
        ("bundle.json", lambda b: b[:200], "damaged"),
        ("bundle.json", lambda b: b.replace(b'"file": "', b'"file": "../'), "damaged"),
        ("small-cnn-fold-3.safetensors", lambda b: b[:-4] + b"junk", "checksum"),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused(demo, tmp_path, name, damage, cause):
    model = shutil.copytree(demo[0] / "model", tmp_path / "copy")
    (model / name).write_bytes(damage((model / name).read_bytes()))
    with pytest.raises(UserError, match=cause):
        load_bundle(model)

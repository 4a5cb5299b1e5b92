"""A real DICOM series gets one answer, however it is given."""

import json
import zipfile

import pytest
from exported_study import model_for_heads, t1_files
from helpers import ad_ray as command
from page_helpers import chromium, drop, shown_probabilities, visit

import ad_ray


def test_the_command_python_http_and_the_page_agree(real_data, demo, tmp_path):
    archive, folder = real_data / "raw-t1/dicom-series.zip", tmp_path / "unpacked"
    with zipfile.ZipFile(archive) as zipped:
        zipped.extractall(folder)
    form = [("file", file.read_bytes()) for file in folder.rglob("*.dcm")]
    assert len(form) == 384
    model = model_for_heads(demo, tmp_path / "model")

    def probabilities(answer):
        return list(answer["probabilities"].values())

    printed = command("predict", model, archive, "--json").stdout
    expected = pytest.approx(probabilities(json.loads(printed)), rel=1e-3)
    assert probabilities(ad_ray.load(model).predict(archive).model_dump()) == expected
    with chromium() as browser, visit(browser, model) as (page, client):
        for request in ({"content": archive.read_bytes()}, {"files": form}):
            assert probabilities(client.post("/v1/predict", **request).json()) == expected
        another_head = client.post("/v1/predict", files=[("file", one) for one in t1_files()])
        assert probabilities(another_head.json()) != expected
        page.locator("#files").set_input_files(archive)
        assert shown_probabilities(page) == expected
        page.reload()
        drop(page, folder)
        assert shown_probabilities(page) == expected

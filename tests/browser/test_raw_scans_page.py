"""An exported study on the upload page. Screenshots are left in pytest's temporary folder."""

import re
import threading

import pytest
from archive_helpers import write, zipped
from exported_study import PATIENT, head, model_for_heads, series, study
from page_helpers import chromium, drop, expect_an_overlay, shown_probabilities, visit
from playwright.sync_api import expect

from ad_ray.endpoint.limits import Limits
from ad_ray.inference.predictor import Predictor

WATCH_THE_BAR = """() => {
  const bar = document.getElementById("progress");
  window.shares = [];
  new MutationObserver(() => window.shares.push(bar.position)).observe(bar, { attributes: true });
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def model(demo, tmp_path_factory):
    return model_for_heads(demo, tmp_path_factory.mktemp("raw") / "model")


def test_a_study_is_sent_once_as_a_folder_or_a_zip(browser, model, tmp_path):
    go, decoded = threading.Event(), []

    class Waiting(Predictor):
        def decode_views(self, contents):
            go.wait(60)
            decoded.append(len(contents))
            return super().decode_views(contents)

    folder = write(tmp_path, study()) / PATIENT
    write(tmp_path, {"study.zip": zipped(study())})
    with visit(browser, model, kind=Waiting) as (page, _):
        page.evaluate(WATCH_THE_BAR)
        network = page.context.new_cdp_session(page)
        network.send("Network.enable")
        slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 3e6}
        network.send("Network.emulateNetworkConditions", slow)
        drop(page, folder)
        expect(page.get_by_role("progressbar", name="Preparing the scan")).to_be_visible()
        assert any(0 < share < 1 for share in page.evaluate("shares"))
        page.screenshot(path=tmp_path / "preparing.png")
        go.set()
        dropped = shown_probabilities(page)
        expect(page.locator("#basis")).to_contain_text("FLAIR")
        expect(page.locator("#status")).to_contain_text("The answer is")
        expect(page.get_by_role("img", name="prepared scan")).to_be_visible()
        expect_an_overlay(page)
        page.screenshot(path=tmp_path / "answer.png", full_page=True)
        assert page.get_by_role("progressbar").is_hidden() and "Doe" not in page.inner_text("body")

        for button, chosen in (("a folder", folder), ("files", tmp_path / "study.zip")):
            with page.expect_file_chooser() as chooser:
                page.get_by_label(f"Choose {button}").press("Space")
            with page.expect_response(re.compile("v1/predict")) as response:
                chooser.value.set_files(chosen)
            assert shown_probabilities(page) == dropped
            assert page.evaluate("document.querySelector('#previews img').naturalWidth") > 400
        probabilities = list(response.value.json()["probabilities"].values())
        assert dropped == pytest.approx(probabilities, rel=1e-3)
    assert decoded == [head().voxels.shape[2]] * 3


def test_a_refused_scan_is_shown_with_its_reason(browser, model, tmp_path, subject):
    write(tmp_path, {"half.zip": zipped(series(head().voxels[:, :, :72], "MPRAGE", "2"))})
    with visit(browser, model, width=320) as (page, _):
        drop(page, tmp_path / "half.zip")
        expect(page.get_by_role("alert")).to_contain_text(re.compile("^half.zip: .*cut off"))
        expect(page.get_by_role("img", name="prepared scan")).to_be_visible()
        assert page.locator("#answer").is_hidden()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.screenshot(path=tmp_path / "refused.png", full_page=True)

        write(tmp_path, {"empty/README.TXT": b"text"})
        drop(page, tmp_path / "empty")
        expect(page.get_by_role("alert")).to_have_text("The folder holds no scans.")
        assert page.locator("#prepared").is_hidden()

        with (tmp_path / "huge.zip").open("wb") as file:
            file.truncate(Limits().body_bytes + 1)
        drop(page, tmp_path / "huge.zip")
        expect(page.get_by_role("alert")).to_contain_text("over the limit of 2 GiB")
        limits = page.evaluate("import('./page/upload.js').then((module) => module.LIMITS)")
        assert limits == {"bytes": Limits().body_bytes, "files": Limits().files}

        page.route(re.compile("v1/predict"), lambda route: None)  # It never answers.
        drop(page, subject[0])
        page.get_by_role("button", name="Cancel").press("Enter")
        expect(page.get_by_label("Choose files")).to_be_focused()
        assert page.locator("#working").is_hidden() and page.locator("#error").is_hidden()

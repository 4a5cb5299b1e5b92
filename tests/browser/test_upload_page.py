"""The upload page, in Chromium. Its screenshots are left in pytest's temporary folder."""

import io
import re
from base64 import b64decode

import numpy as np
import pytest
from helpers import edited_bundle, encode
from page_helpers import chromium, expect_an_overlay, shown_picture, visit
from PIL import Image, ImageOps
from playwright.sync_api import expect

from ad_ray.data.formats.picture import decode
from ad_ray.endpoint.api_key import key_from_environment
from ad_ray.errors import UserError
from ad_ray.inference.predictor import Predictor

SCRIPT = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
LONG = "W" * 80
AS_PNG = """(image) => {
  const size = { width: image.naturalWidth, height: image.naturalHeight };
  const canvas = Object.assign(document.createElement("canvas"), size);
  canvas.getContext("2d").drawImage(image, 0, 0);
  return canvas.toDataURL().split(",")[1];
}"""
DROP = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  const event = new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true });
  document.getElementById("drop").dispatchEvent(event);
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def fits_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("width", [1280, 320])
def test_a_dropped_slice_and_then_a_whole_person(browser, demo, subject, tmp_path, width):
    with visit(browser, demo[0], width=width) as (page, client):
        expect(page.get_by_text("Research use only")).to_be_visible()
        expect(page.locator("#card")).to_contain_text("60 synthetic phantoms")
        scan = subject[0].read_bytes()
        page.evaluate(DROP, ["scan.jpg", list(scan)])
        answer = client.post("/v1/predict", content=scan).json()
        expect(page.locator("#label")).to_have_text(answer["label"])
        expect(page.locator("#basis")).to_contain_text("From one slice")
        expect(page.locator("#votes")).to_contain_text("Sits out")
        bars = page.locator(".track div").evaluate_all(
            "all => all.map(b => parseFloat(b.style.width))"
        )
        assert bars == pytest.approx([100 * p for p in answer["probabilities"].values()], abs=0.01)
        expect_an_overlay(page)
        page.screenshot(path=tmp_path / "slice.png", full_page=True)

        page.locator("#files").set_input_files(subject)
        expect(page.locator("#basis")).to_contain_text(
            "16 slices of one person, calibrated for a whole"
        )
        middle = page.locator("#file-name").inner_text()
        page.locator("#slice").fill("0")
        expect(page.locator("#file-name")).not_to_have_text(middle)
        expect_an_overlay(page)
        page.screenshot(path=tmp_path / "person.png", full_page=True)
        assert fits_its_window(page)

        page.evaluate(DROP, ["negative.png", list(encode(255 - decode(scan)))])
        expect(page.get_by_role("alert")).to_contain_text("negative.png: the image is unlike")
        expect(page.locator("#answer")).to_be_hidden()
        assert page.locator("img").count() == 0


def test_the_answer_comes_with_its_reason(browser, demo, subject):
    with visit(browser, demo[0]) as (page, client):
        page.locator("#files").set_input_files(subject[0])
        answer = client.post("/v1/predict", content=subject[0].read_bytes()).json()
        expect(page.locator("#label")).to_have_text(answer["label"])
        assert page.locator("#answer h2").inner_text() == f"Answer: {answer['label']}"
        reason = page.locator("#answer h2 + p").inner_text()
        assert reason.startswith("The chance of any class but NonDemented is")
        assert ("not above" in reason) != answer["decision"]["positive"]
        expect_an_overlay(page)
        assert not re.search("Likeliest|Grad-CAM|whatever their weight", page.inner_text("body"))


def shown_pixels(page):
    return decode(b64decode(shown_picture(page).evaluate(AS_PNG)))


class WithTallKey(Predictor):
    def explain(self, *arguments):
        maps = (Image.open(io.BytesIO(png)) for png in super().explain(*arguments))
        return [encode(ImageOps.expand(one, (0, 0, 0, 40), "white")) for one in maps]


def test_the_slider_and_the_toggle_send_nothing_and_move_nothing(browser, demo, subject, tmp_path):
    files = sorted(subject[:3])
    named = [
        {"name": f"{n}.jpg", "mimeType": "image/jpeg", "buffer": file.read_bytes()}
        for n, file in enumerate(files)
    ]
    with visit(browser, demo[0], kind=WithTallKey) as (page, _):
        page.locator("#files").set_input_files(named[::-1])
        expect(page.locator("#map-note")).to_contain_text("evidence")
        sent = []
        page.on("request", lambda request: sent.append(request.method))
        page.locator("#slice").fill("0")
        expect(page.locator("#map-note")).to_contain_text("evidence")
        assert "POST" not in sent
        expect_an_overlay(page)

        def layout():
            picture = shown_picture(page)
            box, ratio = (
                picture.bounding_box(),
                picture.evaluate("i => i.naturalHeight / i.naturalWidth"),
            )
            assert box.pop("height") == pytest.approx(ratio * box["width"], abs=1)
            return box, [page.locator(part).bounding_box() for part in ("#toggle", "#votes")]

        with_map = layout()
        page.emulate_media(color_scheme="dark")
        page.screenshot(path=tmp_path / "dark.png", full_page=True)
        page.locator("#show-map").uncheck()
        for number in (2, 0, 1):
            page.locator("#slice").fill(str(number))
            assert page.locator("#file-name").inner_text() == f"{number}.jpg"
            np.testing.assert_array_equal(shown_pixels(page), decode(files[number].read_bytes()))
            assert layout() == with_map
        assert "POST" not in sent


def test_an_upload_whose_maps_fail_shows_its_own_slice_and_the_cause(browser, demo, subject):
    class OneMap(Predictor):
        drawn = False

        def explain(self, *arguments):
            if self.drawn:
                raise UserError("No member has a map.")
            self.drawn = True
            return super().explain(*arguments)

    with visit(browser, demo[0], kind=OneMap) as (page, _):
        page.locator("#files").set_input_files(subject[0])
        expect_an_overlay(page)
        page.locator("#files").set_input_files(subject[1])
        expect(page.locator("figcaption")).to_contain_text("No member has a map.")
        np.testing.assert_array_equal(shown_pixels(page), decode(subject[1].read_bytes()))
        expect(page.locator("#toggle")).to_be_hidden()


def test_an_upload_whose_pictures_are_refused_shows_no_earlier_one(browser, demo, subject):
    with visit(browser, demo[0]) as (page, _):
        page.locator("#files").set_input_files(subject[0])
        expect_an_overlay(page)
        full = {"status": 429, "json": {"error": "The server is full."}}
        page.route(re.compile("/v1/(explain|slices)"), lambda route: route.fulfill(**full))
        page.evaluate(DROP, ["next.tif", list(encode(decode(subject[1].read_bytes()), "TIFF"))])
        expect(page.locator("figcaption")).to_contain_text("The server is full.")
        assert page.locator("#label").is_visible() and shown_picture(page).count() == 0


def test_the_colours_follow_the_systems_theme(browser, demo):
    with visit(browser, demo[0]) as (page, _):
        for scheme, ground, text in (("light", 244, 28), ("dark", 17, 230)):
            page.emulate_media(color_scheme=scheme)
            for name, red in (("background-color", ground), ("color", text)):
                expect(page.locator("body")).to_have_css(name, re.compile(rf"rgb\({red},"))


def test_names_stay_text_and_a_files_name_stays_in_the_browser(browser, demo, subject, tmp_path):
    def rename(index):
        index["classes"] = index["card"]["classes"] = [f"{SCRIPT}{LONG}{n}" for n in range(3)]
        index["card"]["baseline"]["class"] = index["card"]["auc_of"] = SCRIPT + LONG
        index["card"]["trained_on"] = f"Sixty heads. {SCRIPT}"

    model = edited_bundle(demo[0] / "model", tmp_path / "model", rename)
    with visit(browser, model, width=320) as (page, _):
        page.evaluate("""() => {
          const { send } = XMLHttpRequest.prototype;
          XMLHttpRequest.prototype.send = function (body) {
            window.sent = body?.get("file").name ?? window.sent;
            send.call(this, body);
          };
        }""")
        page.evaluate(DROP, [SCRIPT + LONG, list(subject[0].read_bytes())])
        expect_an_overlay(page)
        for part in ("#label", "#probabilities", "#votes", "#card", "#file-name", "#map-note"):
            expect(page.locator(part)).to_contain_text(SCRIPT)
        assert fits_its_window(page) and page.evaluate("window.sent") == "slice"
        expect(page.locator("dt:text('Trained on') + dd")).to_have_text(f"Sixty heads. {SCRIPT}")
        page.screenshot(path=tmp_path / "names.png", full_page=True)
        page.evaluate(DROP, [SCRIPT + LONG, [1, 2, 3]])
        expect(page.get_by_role("alert")).to_contain_text(SCRIPT)
        assert page.locator("script, img").count() == 1 and fits_its_window(page)


def test_the_page_asks_for_the_key(browser, demo, subject, monkeypatch):
    monkeypatch.setenv("AD_RAY_API_KEY", "open sesame")
    with visit(browser, demo[0], key_from_environment(), width=280) as (page, _):
        expect(page.get_by_label("API key")).to_be_visible()
        assert fits_its_window(page)
        page.locator("#files").set_input_files(subject[1])
        expect(page.get_by_role("alert")).to_have_text("Enter the API key first.")
        for key, sign in (("wrong", "not this server"), ("open sesame", "60 synthetic phantoms")):
            assert page.locator("#card").is_hidden() and page.locator("#answer").is_hidden()
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Unlock").click()
            expect(page.get_by_text(sign)).to_be_visible()
        expect(page.locator("#file-name")).to_have_text(subject[1].name)
        assert page.locator("#key-form").is_hidden() and page.locator("#error").is_hidden()
        page.locator("#files").set_input_files(subject[0])
        expect(page.locator("#file-name")).to_have_text(subject[0].name)
        expect(page.locator("#label")).to_contain_text("Demented")
        expect_an_overlay(page)
        assert fits_its_window(page)


def test_the_api_docs_draw_themselves_offline(browser, demo):
    with visit(browser, demo[0], route="/docs") as (page, _):
        expect(page.locator('[data-path="/v1/explain"]')).to_be_visible()

"""The upload page, in Chromium. Its screenshots are left in pytest's temporary folder."""

import pytest
from helpers import edited_bundle, encode
from page_helpers import chromium, expect_an_overlay, visit
from playwright.sync_api import expect

from ad_ray.data.decode import decode
from ad_ray.endpoint.api_key import key_from_environment

SCRIPT = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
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


@pytest.mark.parametrize("width", [1280, 360])
def test_a_dropped_slice_and_then_a_whole_person(browser, demo, person, tmp_path, width):
    with visit(browser, demo[0], width=width) as (page, client):
        expect(page.get_by_text("Research use only")).to_be_visible()
        expect(page.locator("#card")).to_contain_text("60 phantoms")
        scan = person[0].read_bytes()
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

        page.locator("#files").set_input_files(person)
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


def test_names_stay_text_and_a_files_name_stays_in_the_browser(browser, demo, person, tmp_path):
    def rename(index):
        index["classes"] = index["card"]["classes"] = [f"{SCRIPT}{n}" for n in range(3)]
        index["card"]["baseline"]["class"] = index["card"]["auc_of"] = SCRIPT

    model = edited_bundle(demo[0] / "model", tmp_path / "model", rename)
    with visit(browser, model, width=360) as (page, _):
        page.evaluate("""() => {
          const send = fetch;
          window.fetch = (url, options) => {
            window.sent = options.body?.get("file").name ?? window.sent;
            return send(url, options);
          };
        }""")
        page.evaluate(DROP, [SCRIPT, list(person[0].read_bytes())])
        expect_an_overlay(page)
        for part in ("#label", "#probabilities", "#votes", "#card", "#file-name", "#map-note"):
            expect(page.locator(part)).to_contain_text(SCRIPT)
        assert fits_its_window(page) and page.evaluate("window.sent") == "slice"
        page.evaluate(DROP, [SCRIPT, [1, 2, 3]])
        expect(page.get_by_role("alert")).to_contain_text(SCRIPT)
        assert page.locator("script, img").count() == 2


def test_the_page_asks_for_the_key(browser, demo, person, monkeypatch):
    monkeypatch.setenv("AD_RAY_API_KEY", "open sesame")
    with visit(browser, demo[0], key_from_environment()) as (page, _):
        for key, sign in (("wrong", "not this server"), ("open sesame", "60 phantoms")):
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Unlock").click()
            expect(page.get_by_text(sign)).to_be_visible()
        page.locator("#files").set_input_files(person[0])
        expect_an_overlay(page)


def test_the_api_docs_draw_themselves_offline(browser, demo):
    with visit(browser, demo[0], route="/docs") as (page, _):
        expect(page.locator('[data-path="/v1/explain"]')).to_be_visible()

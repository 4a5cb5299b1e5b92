"""The page of `prepare` in Chromium, with thousands of scans."""

import numpy as np
import pytest
from helpers import encode
from page_helpers import chromium
from playwright.sync_api import expect

from ad_ray.auditing.quality import write_quality
from ad_ray.report.quality import MOST_EMBEDDED, QualityRow

MARKUP = '<h2>x</h2>"><img src=x>' + "very_long_" * 20
LOADED = "image => image.complete && image.naturalWidth"


def rows(count):
    for number in range(count):
        picture = encode(np.full((20, 54), number % 250, np.uint8), "JPEG")
        yield QualityRow(f"s{number:04d}", "", 1 - number / count, {"brain_ml": 1e3}, picture)
    yield QualityRow("fruit", "it is no brain", 2.0, {"brain_ml": 2e3}, picture)
    yield QualityRow(MARKUP, "the file is <b>damaged</b>")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quality")
    write_quality(folder, rows(2000), "report.html", "ad-ray prepare")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 800})
        page.goto((folder / "report.html").as_uri())
        yield page


def test_every_scan_is_shown_with_the_worst_first_and_its_name_as_text(page):
    names = page.locator("figcaption b").all_text_contents()
    assert names == [MARKUP, "fruit", *(f"s{number:04d}" for number in reversed(range(2000)))]
    expect(page.locator("figure").first).to_contain_text("the file is <b>damaged</b>")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_picture_far_down_is_loaded_only_when_it_is_reached(page):
    assert page.locator("img[src^='data:']").count() < MOST_EMBEDDED
    last = page.locator("img").last
    assert not last.evaluate(LOADED)
    last.scroll_into_view_if_needed()
    expect(last).to_have_js_property("naturalWidth", 54)


def test_pictures_that_the_page_no_longer_shows_are_removed(tmp_path):
    write_quality(tmp_path, rows(MOST_EMBEDDED + 5), "report.html", "")
    assert list(tmp_path.glob("previews/*"))
    (tmp_path / "previews" / "mine.jpeg").touch()
    write_quality(tmp_path, rows(5), "report.html", "")
    assert [file.name for file in tmp_path.glob("previews/*")] == ["mine.jpeg"]

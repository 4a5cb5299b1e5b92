"""Every kind of report, in Chromium: on a phone, in the dark, and as a long page."""

import csv
import io
import re

import numpy as np
import pytest
from cohorts import command_here
from helpers import read_csv
from page_helpers import chromium
from PIL import Image
from playwright.sync_api import expect

PHONE, TABLET, DESKTOP = 360, 740, 1200
LONG = "Cognitively_normal_at_every_visit_of_the_longitudinal_study"
WITH_PLOTS = ["demo", "sweep", "long_names", "reproduction"]
ALL = [*WITH_PLOTS, "audit"]

# What sticks out of the window, or could be seen only by scrolling it sideways.
OVERFLOWING = """() => [...document.querySelectorAll("html, body *:not(svg *)")]
    .filter(e => e.clientWidth && e.scrollWidth > e.clientWidth + 1
        || e.getBoundingClientRect().right > innerWidth + 1)
    .map(e => e.outerHTML.slice(0, 120))"""
CUT_OR_TINY = """texts => texts.filter(text => {
    const own = text.getBoundingClientRect(), plot = text.ownerSVGElement.getBoundingClientRect();
    const scale = plot.width / text.ownerSVGElement.viewBox.baseVal.width;
    return parseFloat(getComputedStyle(text).fontSize) * scale < 9
        || own.left < plot.left - 2 || own.right > plot.right + 2;
}).map(text => text.textContent)"""
# An axis that has ticks and no numbers shares its neighbour's label.
UNLABELLED = """axes => axes.filter(axis => !axis.querySelector(":scope > [id^=text]")
    && (axis.querySelector("text") || !axis.querySelector("[id*=tick]"))
).map(axis => axis.ownerSVGElement.textContent.replace(/\\s+/g, " "))"""
COLOURS = "(all, key) => [...new Set(all.map(e => getComputedStyle(e)[key]))]"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def written_by(tmp_path_factory):
    """Gives a command's folder first in a tuple, as the shared runs do."""

    def run(*arguments):
        command_here(*arguments, "--out", out := tmp_path_factory.mktemp("page"))
        return (out,)

    return run


@pytest.fixture(scope="module")
def data_with_long_names(phantoms, tmp_path_factory):
    table = tmp_path_factory.mktemp("long-names") / "labels.csv"
    with table.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label", "subject", "site", "age"])
        for row in read_csv(phantoms[1]):
            label = f"{LONG}_{row['label'] == 'NonDemented'}"
            site = f"{LONG}_{ord(row['subject'][-1]) % 2}"
            age = 55 + 4 * (ord(row["subject"][-1]) % 10)
            writer.writerow([row["path"], label, LONG + row["subject"], site, age])
    return phantoms[0], "--labels", table


@pytest.fixture(scope="module")
def long_names(written_by, data_with_long_names):
    return written_by("train", *data_with_long_names, "--recipe=tissue-linear")


@pytest.fixture(scope="module")
def audit(written_by, data_with_long_names):
    return written_by("audit", *data_with_long_names)


@pytest.fixture(scope="module")
def reproduction(run_once, phantoms):
    short = "--set=epochs=1", "--folds=2", "--only=cnn32.*"
    return run_once("cnn32-reproduction", "reproduce", phantoms[0], "--labels", phantoms[1], *short)


@pytest.fixture
def page(request, browser):
    page = browser.new_page(viewport={"width": DESKTOP, "height": 800})
    page.goto((request.getfixturevalue(request.param)[0] / "report.html").as_uri())
    yield page
    page.close()


def brightness(colour):
    return np.mean([int(part) for part in re.findall(r"\d+", colour)[:3]])


def background(element):
    return np.median(Image.open(io.BytesIO(element.screenshot())).convert("L"))


@pytest.mark.parametrize("page", ALL, indirect=True)
def test_nothing_overflows(page):
    page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
    for width in (320, PHONE, TABLET, DESKTOP):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(OVERFLOWING) == [], width


@pytest.mark.parametrize("page", WITH_PLOTS, indirect=True)
def test_every_axis_has_a_label_and_all_text_can_be_read(page):
    for width in (DESKTOP, PHONE):
        page.set_viewport_size({"width": width, "height": 800})
        plots = page.locator("svg:visible")
        axes = plots.locator("[id^='matplotlib.axis']")
        assert axes.count() >= 2 * plots.count() > 0
        assert axes.evaluate_all(UNLABELLED) == []
        assert plots.locator("text").evaluate_all(CUT_OR_TINY) == [], width


@pytest.mark.parametrize("page", ["demo", "sweep", "audit"], indirect=True)
def test_the_contents_lead_to_every_section(page):
    links = page.get_by_role("navigation", name="Contents").get_by_role("link")
    headings = page.locator("h2, h3")
    assert links.all_inner_texts() == headings.all_inner_texts()
    for link, heading in zip(links.all(), headings.all(), strict=True):
        link.click()
        expect(heading).to_be_in_viewport()


@pytest.mark.parametrize("page", ALL, indirect=True)
def test_the_page_and_its_plots_follow_the_theme_and_print_light(page):
    for scheme, media in (("light", "screen"), ("dark", "screen"), ("dark", "print")):
        page.emulate_media(color_scheme=scheme, media=media)
        is_dark = (scheme, media) == ("dark", "screen")
        surfaces = [
            page.locator(".verdict"),
            page.locator("h1"),
            *page.locator("svg:visible").all(),
        ]
        assert {background(surface) < 128 for surface in surfaces} == {is_dark}
        inks = page.locator("p, th, td, a, pre, small, figcaption").evaluate_all(COLOURS, "color")
        inks += page.locator("svg text").evaluate_all(COLOURS, "fill")
        assert {brightness(ink) > 128 for ink in inks} == {is_dark}


def test_figure_files_keep_colours_that_any_editor_knows(demo):
    files = [file.read_text("utf-8") for file in (demo[0] / "figures").iterdir()]
    assert files and not any("light-dark" in svg or "var(" in svg for svg in files)

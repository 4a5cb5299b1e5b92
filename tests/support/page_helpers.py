"""The upload page, in Chromium."""

import re
import shutil
from contextlib import contextmanager

import pytest
from endpoint_helpers import endpoint
from playwright.sync_api import expect, sync_playwright

from ad_ray.inference.bundle import load_bundle
from ad_ray.inference.predictor import Predictor

expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    if not (path := next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)):
        pytest.skip("needs Chromium")
    offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*offline, "--no-proxy-server"])


@contextmanager
def visit(browser, model, key=None, width=1280, route="/", kind=Predictor):
    with endpoint(kind(load_bundle(model)), key) as client:
        page = browser.new_page(viewport={"width": width, "height": 800})
        requests, errors, origin = [], [], str(client.base_url)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(origin + route)
        yield page, client
        assert all(url.removeprefix("blob:").startswith((origin, "data:")) for url in requests)
        assert not errors and page.evaluate("window.ran") is None
        page.close()


def shown_picture(page):
    return page.locator("figure img:visible")


def expect_an_overlay(page):
    expect(shown_picture(page)).to_have_attribute("alt", re.compile("evidence map.*colour key"))
    assert shown_picture(page).evaluate("image => image.naturalHeight") >= 256


def drop(page, *paths):
    """Drop files or folders from the disk. A script's own drop event cannot carry a folder."""
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 99, "data": data})


def shown_probabilities(page):
    expect(page.locator("#answer")).to_be_visible()
    widths = page.locator(".track div").evaluate_all("all => all.map(bar => bar.style.width)")
    return [float(width.removesuffix("%")) / 100 for width in widths]

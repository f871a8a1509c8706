"""Headless Chromium on a page that its own process serves. The test's module gives the `scene`."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support import PATIENCE
from web_support import start_server

__all__ = ["base", "browser", "page", "server"]

expect.set_options(timeout=PATIENCE * 1000)


def program(*names):
    path = next(
        filter(None, (shutil.which(name) or shutil.which(name, path="/usr/sbin") for name in names)), None
    )
    if path is None:
        give_up = pytest.fail if os.environ.get("REQUIRE_ALL_TESTS") == "1" else pytest.skip
        give_up(f"{names[0]} is not on PATH")
    return path


@pytest.fixture(scope="module")
def browser():
    # The shell is the same engine with no windows to set up, so it opens a page for far less.
    path = shutil.which("chromium-headless-shell") or program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-software-rasterizer"]
        flags += ["--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def server(scene, script):
    return start_server(script, scene.address)


@pytest.fixture
def base(server):
    return server[1].partition("/?")[0]


@pytest.fixture
def page(browser, server, base):
    """Signed in by the link. Afterwards: no script failed, and nothing was asked of another host."""
    with browser.new_context(timezone_id="Asia/Tokyo") as context:
        page, faults, asked = context.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(server[1])
        expect(page.locator("footer")).to_contain_text("Asia/Tokyo")
        yield page
        assert faults == []
        assert [url for url in asked if not url.startswith(f"{base}/")] == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def home(page):
    return re.match(r"https?://[^/]+/~\w+", page.url)[0]


def go(page, path):
    page.goto(home(page) + path)


def update(page):
    """As on coming back to the tab: sooner than the page's own timer."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def middle(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

"""The page in headless Chromium, served by its own process, over a real daemon."""

import json
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from browser_support import *  # noqa: F403
from browser_support import button, home, update
from playwright.sync_api import expect
from support import PATIENCE, wait_until
from web_support import ARGUMENT, ERROR, ODD, TAG, TOKEN, on_both_stores, scene_fixture, start_server  # noqa: F401
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

from runner.monitor import steering
from runner.web import create_app


def test_the_link_leads_from_a_failure_to_its_traceback_and_chain(page):
    assert page.url == f"{home(page)}/" and TOKEN not in page.content() + page.evaluate("document.cookie")
    expect(page).to_have_title("2 handlers need attention · runner")
    page.locator("#verdict").get_by_role("link", name="Shop.on_archive failed").click()
    expect(page.locator("pre")).to_contain_text("Traceback (most recent call last)")
    expect(page.locator("pre")).to_contain_text(f"OSError: {ERROR}")
    expect(page.locator("#chain tbody a")).to_have_text(["Shop.backup", "Shop.on_archive"])
    page.go_back()
    page.locator(".strip .mark.failed").first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Run of Shop.on_archive")


@on_both_stores
def test_markup_stays_text_and_no_page_overflows_a_narrow_window(page, scene):
    page.set_viewport_size({"width": 360, "height": 700})
    shown = ""
    for path in scene.paths:
        page.goto(home(page) + path)
        assert page.locator(".injected").count() == 0 and not page.evaluate("window.injected"), path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        shown += page.locator("main").inner_text()
    for text in (TAG, ODD, ERROR, json.dumps(ARGUMENT)):
        assert text in shown
    page.goto(home(page))
    page.get_by_role("link", name=TAG).click()
    expect(page.locator(".handlers tbody .name")).to_have_text([ODD])
    expect(page.get_by_role("searchbox")).to_have_value(TAG)
    page.get_by_role("link", name=ODD).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(ODD)


def test_the_keyboard_pokes_pauses_and_resumes(page, scene):
    poke = button(page, f"Poke {ODD}")
    for _ in range(60):
        page.keyboard.press("Tab")
        if poke.evaluate("button => button === document.activeElement"):
            break
    page.keyboard.press("Enter")
    assert scene.shop.poked.acquire(timeout=PATIENCE)
    expect(page.get_by_role("status")).to_have_text(f"Poked {ODD}.")
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    expect(button(page, f"Resume {ODD}")).to_be_focused()
    expect(button(page, f"Resume {ODD}")).to_be_enabled()
    assert scene.view(ODD).paused
    page.keyboard.press("Enter")
    expect(button(page, f"Pause {ODD}")).to_be_focused()
    assert not scene.view(ODD).paused and page.locator(".injected").count() == 0


@on_both_stores
def test_jobs_are_retried_and_cancelled(page, scene):
    scene.shop.broken = False
    page.get_by_role("link", name="Jobs", exact=True).click()
    button(page, f"Retry job {scene.failed.id}").click()
    expect(page.locator(f"#job-{scene.failed.id} .badge")).to_have_text("succeeded")
    button(page, f"Cancel job {scene.waiting.id}").click()
    expect(page.locator(f"#job-{scene.waiting.id} .badge")).to_have_text("cancelled")
    assert scene.waiting.refresh().state == "cancelled"


def test_it_updates_by_itself_and_keeps_focus_scroll_and_typing(page, scene):
    page.set_viewport_size({"width": 1100, "height": 400})
    page.get_by_role("searchbox").fill("half typ")
    button(page, "Pause Shop.on_send").focus()
    page.evaluate("scrollTo(0, 250)")
    steering.pause(scene.store, "Shop.on_linger")
    expect(button(page, "Resume Shop.on_linger")).to_be_attached()
    assert page.evaluate("scrollY") == 250
    expect(button(page, "Pause Shop.on_send")).to_be_focused()

    # Once it has succeeded, its row goes from the top to its place by name, but not while it has the focus.
    names = page.locator(".handlers tbody .name")
    expect(names.nth(1)).to_have_text("Shop.on_archive")
    button(page, "Pause Shop.on_archive").focus()
    scene.shop.broken = False
    scene.caller.poke("Shop.backup")
    wait_until(lambda: scene.view("Shop.on_archive").succeeded)
    update(page)
    expect(page.locator("#held")).to_be_visible()
    expect(button(page, "Pause Shop.on_archive")).to_be_focused()
    page.get_by_role("searchbox").focus()
    expect(names).to_have_text([ODD, "Shop.backup", "Shop.on_archive", "Shop.on_linger", "Shop.on_send"])
    expect(page.get_by_role("searchbox")).to_have_value("half typ")


def test_it_says_when_the_server_or_the_store_is_away_and_recovers(page, scene, server, base, script):
    def rename(old, new):
        with closing(sqlite3.connect(scene.store.location, timeout=PATIENCE)) as connection:
            connection.execute(f"ALTER TABLE {old} RENAME TO {new}")

    scene.caller.stop()
    alert = page.get_by_role("alert")
    rename("summaries", "elsewhere")
    update(page)
    expect(alert).to_contain_text("state.db")
    rename("elsewhere", "summaries")
    server[0].kill()
    button(page, "Pause Shop.backup").click()
    expect(page.get_by_role("status")).to_contain_text("may not have been carried out")
    expect(alert).to_contain_text("The server does not answer.")
    expect(page).to_have_title("Not up to date · runner")
    expect(page.locator("#verdict")).to_be_visible()
    start_server(script, scene.store.location, urlsplit(base).port)
    expect(alert).to_be_empty()
    expect(page.get_by_role("heading", level=1)).to_have_text("Nothing is running")


def test_without_the_token_it_is_read_only_until_signed_in(page):
    page.context.clear_cookies()
    page.reload()
    expect(button(page, "Pause Shop.backup")).to_be_disabled()
    assert "private-" not in page.content()
    page.get_by_role("link", name="Sign in with the token").click()
    page.get_by_label("paste its token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#verdict")).to_contain_text(ERROR)
    expect(button(page, "Pause Shop.backup")).to_be_enabled()


@pytest.mark.parametrize("prefix", ["/café au lait", "/team:c++@ops"])
@pytest.mark.parametrize("by_form", [False, True])
def test_under_any_prefix_it_stays_signed_in_from_link_to_link(browser, scene, prefix, by_form):
    mounted = DispatcherMiddleware(
        NotFound(), {prefix.encode().decode("latin-1"): create_app(scene.store, TOKEN)}
    )
    with make_server("127.0.0.1", 0, mounted, threaded=True) as server, browser.new_context() as context:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}{prefix}/{'' if by_form else f'?token={TOKEN}'}")
        if by_form:
            page.get_by_label("paste its token").fill(TOKEN)
            page.keyboard.press("Enter")
        page.get_by_role("link", name=TAG).click()
        expect(page.locator(".handlers tbody .name")).to_have_text([ODD])
        page.get_by_role("link", name="Jobs", exact=True).click()
        expect(button(page, f"Retry job {scene.failed.id}")).to_be_enabled()
        server.shutdown()


def test_a_server_on_another_port_gets_no_cookie_and_its_form_changes_nothing(page, scene):
    heard, form = (
        [],
        f'<form method="post" action="{home(page)}/handler/pause?name=Shop.backup"><button>Go</button>',
    )

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(str(self.headers))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(form.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour:
        threading.Thread(target=neighbour.serve_forever, args=(0.01,), daemon=True).start()
        other = page.context.new_page()
        other.goto(page.url)
        other.evaluate(f"location.href = 'http://127.0.0.1:{neighbour.server_port}/'")
        button(other, "Go").click()
        expect(other.get_by_role("heading")).to_have_text("Forbidden")
        neighbour.shutdown()
    (secret,) = (each["value"] for each in page.context.cookies() if each["httpOnly"])
    assert heard and not any(secret in headers or "/~" in headers for headers in heard)
    assert not scene.view("Shop.backup").paused


def test_text_is_easy_to_read_in_light_and_dark(page):
    contrast = """() => {
        const paint = new OffscreenCanvas(1, 1).getContext("2d");
        const light = (colour) => {
            paint.fillStyle = colour;
            paint.fillRect(0, 0, 1, 1);
            const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map((part) => (part / 255) ** 2.2);
            return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
        };
        const behind = (node) => {
            const colour = getComputedStyle(node).backgroundColor;
            return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
        };
        const ratios = [...document.querySelectorAll("h1, a, .badge, .muted, .cause, th, button")]
            .map((node) => light(getComputedStyle(node).color) / light(behind(node)));
        return [light(behind(document.body)), Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)))];
    }"""
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        background, least = page.evaluate(contrast)
        assert (background > 0.5) == (scheme == "light") and least >= 4.5

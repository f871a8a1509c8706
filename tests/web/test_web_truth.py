"""In a browser: the page says what is so, of chains, cancelled jobs, waits and processes that are away."""

import os
import re
import signal
import threading

import pytest
from browser_support import *  # noqa: F403
from browser_support import button, go, link, update
from click.testing import CliRunner
from playwright.sync_api import expect
from support import PATIENCE, wait_until
from web_support import on_both_stores, scene_fixture  # noqa: F401

from runner import Fail, PeriodicCaller, Runner, cron, limit, on, periodic, queued, retry, then, trigger
from runner.cli import main
from runner.monitor import steering


@pytest.fixture
def also(scene):
    """Starts a second daemon on the scene's store."""
    started = []

    def start(*runners):
        started.append(caller := PeriodicCaller(*runners, store=scene.store, graceful=False))
        caller.on_error(lambda error: None)
        return caller.start()

    yield start
    for caller in started:
        caller.stop()


class Etl(Runner):
    @then("load")
    def on_extract(self): ...

    @on("load")
    def orders(self): ...

    @on("load")
    @retry(1, delay=0)
    @then("publish")
    def visits(self):
        raise OSError("\nno visits")

    def on_publish(self): ...


def steps(page):
    return page.locator("#chain tbody tr")


WHOLE_CHAIN = ["Etl.on_extract", "Etl.orders", "Etl.visits", "Etl.on_publish"]


def expect_whole_chain(page):
    expect(steps(page)).to_have_count(4)
    for name, state in zip(WHOLE_CHAIN, ["succeeded", "succeeded", "failed", "not started"], strict=True):
        expect(steps(page).filter(has_text=name).locator(".badge")).to_have_text(state)


@on_both_stores
def test_a_failed_branch_shows_on_the_first_step_with_all_the_steps(page, scene, also):
    class Nightly(Runner):
        @periodic("0.3s")
        @then("load")
        def extract(self):
            self.caller.pause("Nightly.extract")

    also(Etl, Nightly)
    wait_until(
        lambda: (last := scene.view("Etl.orders").last) and scene.view("Nightly.extract").failed_step and last
    )
    go(page, "/?show=trouble")
    row = page.locator("tr", has=link(page, "Nightly.extract"))
    expect(row.locator(".mark.failed")).to_have_count(1)
    link(row, "Nightly.extract").click()
    # A second slot that comes before the pause is skipped, and gets a dash.
    first = re.compile(r"^\s*Nightly.extract[\s\u2013]*✓\s*$")
    expect(page.locator("#grid tbody tr")).to_have_text(
        [first, "Etl.orders ✓", "Etl.visits ✕", "Etl.on_publish"]
    )
    expect(page.locator("#runs")).to_contain_text("chain failed")
    page.locator("#grid .cell.failed").click()
    expect(steps(page).locator(".badge")).to_have_count(4)
    expect(page.locator("#attempts")).to_contain_text("OSError: no visits")
    link(steps(page), "Nightly.extract").click()
    expect(page.locator("#title .badge")).to_have_text("chain failed")
    expect(page.locator("#later")).to_contain_text("Etl.visits OSError: no visits")


def test_a_chain_of_jobs_is_drawn_whole_from_any_step_with_each_attempt(page, scene, also):
    caller = also(Etl)
    (first,) = caller.enqueue("extract")
    wait_until(
        lambda: caller.jobs.list("failed", "Etl.visits") and caller.jobs.list("succeeded", "Etl.orders")
    )
    go(page, f"/jobs/{first.id}")
    expect(page.locator("#title .badge")).to_have_text("chain failed")
    expect_whole_chain(page)
    link(steps(page), "Etl.visits").click()
    expect(page.locator("#attempts summary")).to_have_text(["OSError: no visits"] * 2)
    expect_whole_chain(page)


def test_a_range_of_a_queued_pipeline_is_backfilled_and_its_failed_step_retried(page, scene, also):
    class Daily(Runner):
        broken = True

        @cron("0 2 1 1 *", tz="UTC")
        @queued
        @then("sum")
        def fetch(self): ...

        def on_sum(self, ctx):
            if Daily.broken and ctx.scheduled_at.year == 2022:
                raise Fail("no rows")

    also(Daily)
    wait_until(lambda: scene.view("Daily.fetch").upcoming)
    go(page, "/handler?name=Daily.fetch")
    link(page, "Backfill…").click()
    page.get_by_label("From").fill("2020-01-01")
    page.locator("#end").fill("last year")
    button(page, "Count the slots").click()
    expect(page.locator("#end-note")).to_contain_text("expected a date")
    page.locator("#end").fill("2022-06-01")
    button(page, "Count the slots").click()
    button(page, "Queue 3 slots").click()
    rows = page.locator("#grid tbody tr")
    expect(rows).to_have_text(["Daily.fetch ✓ ✓ ✓", "Daily.on_sum ✓ ✓ ✕"])
    expect(page.locator("#facts")).to_contain_text("chain failed")
    page.locator("#grid .cell.failed").click()
    Daily.broken = False
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#title .badge")).to_have_text("succeeded")
    go(page, "/handler?name=Daily.fetch")
    expect(rows).to_have_text(["Daily.fetch ✓ ✓ ✓", "Daily.on_sum ✓ ✓ ✓"])


def test_a_workflow_is_drawn_with_its_children_and_takes_a_message(page, scene, also):
    class Signup(Runner):
        def on_signup(self, ctx):
            ctx.step(self.welcome)
            ctx.gather("resize", [{"photo": 1}, {"photo": 0}], return_errors=True)
            return ctx.wait_for("approved")

        def welcome(self): ...

        def on_resize(self, photo):
            if not photo:
                raise Fail("no photo")

    (job,) = also(Signup).enqueue("signup")
    go(page, f"/jobs/{job.id}")
    expect(page.locator("#workflow .badge")).to_have_text(["done", "done", "waiting"])
    expect(steps(page).filter(has_text="no photo")).to_have_count(1)
    link(page, "Send a message…").click()
    page.get_by_label("Value").fill("yes")
    button(page, "Send").click()
    expect(page.locator("#value-note")).to_contain_text("not JSON")
    page.get_by_label("Value").fill('"yes"')
    with page.expect_navigation():  # or the reload could come in the middle of it
        button(page, "Send").click()
    assert job.wait(PATIENCE) == "yes"
    page.reload()
    expect(page.locator("#title .badge")).to_have_text("succeeded")


def test_output_and_progress_follow_live_and_a_failed_step_is_retried_from_the_grid(page, scene, also):
    release = threading.Event()

    class Copy(Runner):
        @periodic("0.3s")
        @then("upload")
        def dump(self): ...

        def on_upload(self, ctx):
            if ctx.job_id is None:
                self.caller.pause("Copy.dump")
                raise Fail("disk full")
            ctx.progress(1, 4, "<b>first</b>")
            ctx.log.warning("one")
            release.wait(PATIENCE)
            ctx.log.warning("two")

    also(Copy)
    wait_until(lambda: scene.view("Copy.dump").failed_step)
    go(page, "/handler?name=Copy.dump")
    page.locator("#grid .cell.failed").click()
    button(page, "Retry this step").click()
    page.locator("#retry a").click()
    expect(page.locator("#progress")).to_contain_text("1 of 4 (25%): <b>first</b>")
    expect(page.locator("#output")).to_contain_text("one")
    assert (
        ": 1 of 4 (25%): <b>first</b>"
        in CliRunner().invoke(main, ["status", "--store", str(scene.address)]).output
    )
    release.set()
    expect(page.locator("#output")).to_contain_text("two")
    go(page, "/handler?name=Copy.dump")
    expect(page.locator("#grid tbody tr").last).to_have_text("Copy.on_upload ✓")


def test_a_running_job_is_cancelling_and_then_says_what_was_not_started(page, scene, also):
    release = threading.Event()

    class Deaf(Runner):
        @then("bill")
        def on_ship(self):
            release.wait(PATIENCE)

        def on_bill(self): ...

    (job,) = also(Deaf).enqueue("ship")
    wait_until(lambda: job.refresh().state == "running")
    go(page, f"/jobs/{job.id}")
    button(page, f"Cancel job {job.id}").click()
    expect(page.locator("#title .badge")).to_have_text("cancelling")
    release.set()
    expect(page.locator("#cancelled")).to_contain_text("finished its work. Not started: Deaf.on_bill.")


def test_a_wait_and_a_broken_source_give_their_cause_with_a_link(page, scene, also):
    release = threading.Event()

    def feed():
        raise ConnectionError("the feed hung up")
        yield

    class Api(Runner):
        @limit(concurrency=1, per="customer")
        def on_call(self, customer):
            release.wait(PATIENCE)

        @trigger(feed())
        def listen(self): ...

    caller = also(Api)
    *_, held = (caller.enqueue("call", customer="acme")[0] for _ in range(3))
    steering.pause(scene.store, "Shop.on_send")
    wait_until(lambda: scene.view("Api.listen").source_error and scene.store.jobs.why_waiting([held.id]))
    go(page, "/")
    link(page, "A source of Api.listen raised").click()
    expect(page.locator("#source-error")).to_contain_text("ConnectionError: the feed hung up")
    go(page, f"/jobs/{held.id}")
    link(page.locator("#waiting"), "See the limits").click()
    expect(page.locator("#limits tbody tr")).to_have_text(
        ["Api.on_call 1 at once for each customer 1 2", '↳ customer="acme" 1 2']
    )
    release.set()
    (job,) = scene.caller.enqueue("send", text="x")
    go(page, f"/jobs/{job.id}")
    expect(page.locator("#waiting")).to_contain_text("paused")
    link(page, "Go to the handler").click()
    expect(button(page, "Resume Shop.on_send")).to_be_visible()


FROZEN = """
    import sys
    from runner import PeriodicCaller, Runner, cron

    class Ice(Runner):
        @cron("0 3 1 1 *")
        def melt(self): ...

    PeriodicCaller(Ice, store=sys.argv[1]).start()
    print("ready", flush=True)
    input()
"""


def test_a_daemon_that_is_frozen_or_down_is_not_passed_over(page, scene, script):
    scene.caller.stop()
    update(page)
    expect(page).to_have_title("Nothing is running · runner")
    expect(page.locator("#verdict")).to_contain_text("Shop.on_archive failed")

    daemon = script(FROZEN, scene.address, stdin=-1)
    daemon.expect("ready")
    wait_until(lambda: scene.view("Ice.melt").upcoming)
    with scene.store._database.write():  # so that it is not frozen with the store's lock in its hand
        daemon.signal(signal.SIGSTOP)
        os.waitpid(daemon.pid, os.WUNTRACED)
    update(page)
    button(page, "Poke Ice.melt").click()
    expect(page.get_by_role("status")).to_contain_text("did not answer")


@pytest.mark.parametrize("scene", ["postgres"], indirect=True)
def test_it_outlasts_a_database_that_is_stopped_and_started(page, scene, postgres_server):
    go(page, "/jobs")
    postgres_server.crash()
    update(page)
    expect(page.get_by_role("alert")).to_contain_text("This is how things stood")
    expect(page).to_have_title("Not up to date · runner")
    button(page, f"Cancel job {scene.waiting.id}").click()
    expect(page.get_by_role("status")).to_have_class("failed")
    postgres_server.start()
    update(page)
    expect(page.get_by_role("alert")).to_be_empty()
    assert scene.waiting.refresh().state == "queued"
    button(page, f"Cancel job {scene.waiting.id}").click()
    expect(page.locator(f"#job-{scene.waiting.id} .badge")).to_have_text("cancelled")

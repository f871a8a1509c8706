"""In a browser: finding, enqueuing, signing in, and getting about."""

import time

from browser_support import *  # noqa: F403
from browser_support import button, go, home, link
from playwright.sync_api import expect
from support import PATIENCE, wait_until
from web_support import TOKEN, on_both_stores, scene_fixture  # noqa: F401

from runner.stores.records import RunRecord


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


@on_both_stores
def test_one_order_is_found_among_thousands_and_all_failures_are_retried_at_once(page, scene):
    scene.caller.using(delay="1d").enqueue_many("send", ({"text": f"order-{n:04}"} for n in range(3000)))
    scene.caller.enqueue_many("send", [{"text": "x", "fail": 1}] * 29)
    go(page, "/jobs")
    for text, job_id in (("order-0007", 11), ("private-key", 2), ("private-label", 2), ("#3", 3)):
        search(page, text)
        expect(page.locator("#list tbody td:first-child")).to_have_text([f"#{job_id}"])
    wait_until(lambda: scene.caller.jobs.counts()["failed"] == 30)
    go(page, "/jobs?state=failed")
    page.locator("#errors tr", has_text="30").get_by_role("link").click()
    link(page, "Retry all 30…").click()
    scene.shop.broken = False
    button(page, "Retry those ticked").click()
    expect(page.locator("#message")).to_have_text("30 jobs queued again.")
    wait_until(lambda: scene.caller.jobs.counts()["succeeded"] == 31)
    link(page, "Queues").click()
    expect(page.locator("#queue-default figcaption").first).to_have_text("Throughput 30 succeeded")
    expect(page.locator("#queue-default .failed-plot .mark")).not_to_have_count(0)


def test_with_no_script_a_wrong_value_is_shown_beside_its_field_and_what_was_typed_stays(
    browser, server, scene
):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(server[1])
        link(page, "Jobs").click()
        link(page, "Enqueue…").click()
        page.get_by_label("Handler").select_option("Shop.on_send")
        button(page, "Go on").click()
        page.get_by_label("text").fill(typed := "\n</textarea> two\nlines")
        page.get_by_label("fail").fill("perhaps")
        page.get_by_label("Delay").fill("soon")
        button(page, "Enqueue").click()
        expect(page.get_by_label("fail")).to_have_accessible_description("fail: expected int, got 'perhaps'.")
        expect(page.get_by_label("Delay")).to_have_attribute("aria-invalid", "true")
        expect(page.get_by_label("text")).to_have_value(typed)
        page.get_by_label("fail").fill("0")
        page.get_by_label("Delay").fill("2h")
        button(page, "Enqueue").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Job 4 of Shop.on_send")
        assert scene.caller.jobs.get(4).arguments == {"text": typed, "fail": 0}
        button(page, "Cancel job 4").click()
        link(page, "Go back").click()
        expect(page.locator("#facts")).to_contain_text("Was due")


def test_a_stored_schedule_is_found_paused_and_deleted(page, scene):
    schedules, name = scene.caller.schedules, "<b>acme</b> / report?"
    for each in (name, *(f"customer {n:02}" for n in range(55))):
        schedules.set(each, "Shop.on_send", cron="0 3 1 1 *", args={"text": each})
    link(page, "Schedules").click()
    link(page, "Next →").click()
    expect(page.locator("#pager")).to_contain_text("Page 2 of 2")
    search(page, "ACME")
    button(page, f"Pause {name}").click()
    expect(page.locator("#list .badge")).to_have_text("paused")
    button(page, f"Resume {name}").click()
    expect(page.locator("#list time")).to_be_visible()
    link(page, f"Delete {name}").click()
    assert not schedules.get(name).paused
    button(page, "Delete").click()
    expect(page.get_by_role("heading")).to_have_text(f"Deleted {name}")
    assert schedules.get(name) is None


def test_signing_in_leads_back_takes_the_whole_link_and_tells_of_an_old_token(page, scene, server, base):
    button(page, "Sign out").click()
    expect(page.locator("#read-only")).to_be_visible()
    page.goto(f"{base}/jobs/{scene.failed.id}?token={TOKEN[::-1]}")
    expect(page.locator("#message")).to_contain_text("not this server's")
    page.goto(f"{base}/jobs/{scene.failed.id}")
    link(page, "Sign in with the token").click()
    for pasted in ("a-wrong-one", f" {server[1]} "):
        page.get_by_label("paste its token").fill(pasted)
        with page.expect_navigation():
            page.keyboard.press("Enter")
    assert page.url == f"{home(page)}/jobs/{scene.failed.id}"
    expect(page.locator("#arguments")).to_contain_text("private-argument")
    (cookie,) = (each for each in page.context.cookies() if each["httpOnly"])
    page.context.add_cookies([{**cookie, "value": "from-an-earlier-start"}])
    page.reload()
    expect(page.locator("#read-only")).to_contain_text("a token that this server no longer has")


def test_long_text_is_folded_and_the_list_stays_in_view_on_a_phone(page, scene):
    page.set_viewport_size({"width": 360, "height": 700})
    (job,) = scene.caller.using(queue="q" * 200, label="l" * 200).enqueue("send", text="word " * 180_000)
    job.wait(PATIENCE)
    go(page, "/jobs")
    expect(page.locator(f"#job-{job.id}")).to_be_in_viewport(ratio=1)
    for path in ("/", "/queues", "/jobs", f"/jobs/{job.id}"):
        go(page, path)
        width, height = page.evaluate("[document.documentElement.scrollWidth, document.body.scrollHeight]")
        assert width <= 360 and height < 3000, path
    page.locator("#arguments summary").click()
    assert page.evaluate("document.body.scrollHeight") < 3000
    link(page, "Open all of it as plain text").click()
    assert page.content().count("word") >= 180_000


def test_choices_are_kept_and_the_keyboard_reaches_the_next_page(page, scene):
    now = time.time()
    long_run = RunRecord(
        "long", "Shop.on_linger", "Shop.on_linger", "poke", "failed", now - 7200, None, now - 60
    )
    many = [RunRecord(f"r{n}", "Old.one", "Old.one", "poke", "succeeded", now - 9) for n in range(120)]
    scene.store.history.record(0, [long_run, *many])
    button(page, "Live").click()
    link(page, "1h").click()
    expect(page.locator("tr", has=link(page, "Shop.on_linger")).locator(".mark.failed")).to_be_visible()
    page.get_by_role("link", name="Trouble").click()
    search(page, "shop")
    link(page.locator("#list"), "Shop.backup").click()
    link(page, "Overview").click()
    expect(page.locator(".choices [aria-current]")).to_have_text(["Trouble 3", "1h"])
    expect(button(page, "Live")).to_have_attribute("aria-pressed", "false")

    go(page, "/runs")
    for key in ("Tab", "Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#pager")).to_contain_text("Page 2 of 3")

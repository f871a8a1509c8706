"""In a browser: one gesture gives one order, to the row that was meant."""

import pytest
from browser_support import *  # noqa: F403
from browser_support import button, go, link, middle, update
from playwright.sync_api import expect
from support import wait_until
from web_support import ODD, on_both_stores, scene_fixture  # noqa: F401

from runner import monitor
from runner.monitor import steering


def paused(scene):
    return {each.name for each in monitor.overview(scene.store).handlers if each.paused}


def later(scene, count):
    return [scene.caller.using(delay="30d").enqueue("send", text=str(n))[0] for n in range(count)]


def posts_of(page):
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    return posts


@on_both_stores
def test_a_double_click_gives_one_order_however_slow_it_is(page, scene):
    (job,), posts = later(scene, 1), posts_of(page)
    place = middle(button(page, f"Pause {ODD}"))
    page.mouse.dblclick(*place)
    expect(button(page, f"Resume {ODD}")).to_be_enabled()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)

    go(page, "/jobs")
    place = middle(button(page, f"Cancel job {job.id}"))
    page.mouse.click(*place)
    expect(button(page, f"Retry job {job.id}")).to_be_enabled()
    page.mouse.click(*place)
    expect(page.locator(f"#job-{job.id}")).to_contain_text("was due")
    assert (len(posts), job.refresh().state, paused(scene)) == (2, "cancelled", {ODD})


def test_an_order_that_no_longer_applies_changes_nothing_and_says_why(page, scene):
    go(page, "/jobs")
    button(page, "Live").click()
    scene.shop.broken = False
    scene.caller.jobs.retry(scene.failed.id).wait(30)
    finished_at = scene.failed.refresh().finished_at
    button(page, f"Retry job {scene.failed.id}").click()
    expect(page.get_by_role("status")).to_contain_text(
        "no longer failed: it is succeeded. Nothing was changed"
    )
    assert scene.failed.refresh().finished_at == finished_at


@pytest.mark.parametrize("by", ["pointer", "focus"])
def test_rows_in_use_hold_still_and_then_catch_up(page, scene, by):
    first, meant, last = later(scene, 3)
    go(page, "/jobs?state=queued")
    target = button(page, f"Cancel job {meant.id}")
    place = middle(target)
    if by == "pointer":
        page.mouse.move(*place)
    else:
        page.keyboard.press("Tab")
        target.focus()
    scene.caller.jobs.cancel(last.id)
    newer = later(scene, 4)
    update(page)
    expect(page.locator("#matches")).to_have_text("7")
    expect(page.locator("#held")).to_be_visible()
    assert middle(target) == place
    page.mouse.click(*place) if by == "pointer" else page.keyboard.press("Enter")
    expect(page.locator("#matches")).to_have_text("6")
    page.mouse.click(*place) if by == "pointer" else page.keyboard.press("Enter")
    page.locator("footer").click()
    expect(page.locator("#list tbody tr")).to_have_count(6)
    assert [job.refresh().state for job in (meant, first, *newer)] == ["cancelled"] + ["queued"] * 5


def test_a_row_stays_under_the_pointer_when_the_banner_above_it_shrinks(page, scene):
    target = button(page, f"Pause {ODD}")
    place = middle(target)
    page.mouse.move(*place)
    scene.shop.broken = False
    scene.caller.poke("Shop.backup")
    scene.caller.jobs.retry(scene.failed.id).wait(30)
    wait_until(lambda: scene.view("Shop.on_archive").succeeded)
    update(page)
    expect(page.get_by_role("heading", level=1)).to_have_text("All is well")
    assert middle(target) == pytest.approx(place, abs=1)


def test_a_bulk_pause_takes_what_was_found_asks_and_is_undone_exactly(page, scene):
    steering.pause(scene.store, "Shop.on_send")
    page.get_by_role("searchbox").fill("Shop.on_")
    page.keyboard.press("Enter")
    link(page, "Pause 2 handlers…").click()
    expect(page.get_by_role("heading")).to_have_text("Pause 2 handlers?")
    assert paused(scene) == {"Shop.on_send"}
    button(page, "Pause those ticked").dblclick()
    expect(page.get_by_role("heading")).to_have_text("Paused 2 handlers")
    assert paused(scene) == {"Shop.on_send", "Shop.on_archive", "Shop.on_linger"}
    button(page, "Undo").click()
    expect(page.get_by_role("heading")).to_have_text("Resumed 2 handlers")
    wait_until(lambda: paused(scene) == {"Shop.on_send"})


def test_a_selection_outlasts_updates_and_is_cancelled_after_a_question(page, scene):
    jobs = later(scene, 3)
    go(page, "/jobs")
    for job in (*jobs[:2], scene.done):
        page.get_by_label(f"Select job {job.id}", exact=True).check()
    later(scene, 60)
    page.mouse.move(0, 0)
    update(page)
    expect(page.locator("#matches")).to_have_text("66")
    button(page, "Cancel selected…").click()
    expect(page.get_by_role("heading")).to_have_text("Cancel 2 jobs?")
    button(page, "Cancel those ticked").click()
    expect(page.locator("#message")).to_have_text("2 jobs cancelled.")
    assert [job.refresh().state for job in jobs] == ["cancelled", "cancelled", "queued"]

"""A sourced run that a shutdown cuts short is never recorded as a success."""

import pytest
from app_support import app_fixture, both_stores, sources_and_places  # noqa: F401
from support import PATIENCE, wait_until

from runner import InterruptedRun

SHOP = """
    class Shop(Runner):
        @source
        @place
        @then("publish")
        async def export(self, ctx):
            note("started")
            {body}

        def on_publish(self):
            note("published")
"""
POLLS = "while not is_set('go') and not ctx.cancelled: await nap()"
SLEEPS = "await ctx.sleep(0 if is_set('go') else '10m')"


def stop_midway(app):
    caller = app.fire()
    app.expect("started")
    assert caller.stop(PATIENCE)


@sources_and_places(every_place_under=["slot"], without=["job"])
def test_a_run_that_sees_the_cancellation_and_returns_is_interrupted(app, source, place):
    app.save(SHOP.format(body=POLLS), place, source)
    stop_midway(app)
    assert app.notes("published") == []
    assert [state for state in app.states("Shop.export") if state != "skipped"] == ["interrupted"]


@both_stores
def test_it_is_reported_once_between_this_start_and_the_next(app):
    app.save(SHOP.format(body=SLEEPS), source="loop")
    stop_midway(app)
    app.set("go")
    caller = app.fire()
    app.expect("published")
    wait_until(lambda: app.errors, "the report")
    assert caller.stop(PATIENCE)
    assert [type(error) for error in app.errors] == [InterruptedRun]


def test_it_is_reported_without_a_store_too(app):
    app.save(SHOP.format(body=SLEEPS), "coroutine", "loop")
    caller = app.fire(app.caller(store=None))
    app.expect("started")
    assert caller.stop(PATIENCE)
    assert app.notes("published") == []
    assert [type(error) for error in app.errors] == [InterruptedRun]


@pytest.mark.parametrize("place", ["plain", "coroutine"])
def test_a_watched_file_that_was_cut_short_is_delivered_again(app, place):
    app.save(SHOP.format(body=SLEEPS), place, "watch")
    stop_midway(app)
    app.set("go")
    app.fire()
    app.expect("started", 2)
    app.expect("published")
    assert app.notes() == ["started", "started", "published"]


@pytest.mark.parametrize(
    ("body", "published"),
    [
        ("assert not ctx.cancelled; note('checked'); await wait_for('go')", ["published"]),
        ("note('checked'); await ctx.sleep('10m'); raise Stop", []),
    ],
    ids=["never saw it", "raises Stop"],
)
def test_a_run_that_ended_of_its_own_accord_has_succeeded(app, body, published):
    app.save(SHOP.format(body=body), source="loop")
    caller = app.fire()
    app.expect("checked")
    caller.stop(0.05)
    app.set("go")
    assert caller.stop(PATIENCE)
    assert app.states("Shop.export") == ["succeeded"]
    assert (app.notes("published"), app.errors) == (published, [])

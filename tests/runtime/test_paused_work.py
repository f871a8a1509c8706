"""What is paused never runs."""

import pytest
from app_support import app_fixture, both_stores, drained, sources_and_places, terminate  # noqa: F401
from support import PATIENCE, wait_until

CHAIN = """
    class Shop(Runner):
        @source
        @then("publish")
        def export(self):
            note("exported")

        @place
        @then("announce")
        async def on_publish(self):
            note("published")

        def on_announce(self):
            note("announced")
"""


def start_with_the_second_step_paused(app):
    caller = app.caller()
    caller.pause("publish")
    app.fire(caller)
    app.expect("exported")
    return caller


@sources_and_places(every_place_under=["loop"], without=["job"])
def test_a_paused_later_step_waits_for_the_resume(app, source, place):
    app.save(CHAIN, place, source)
    caller = start_with_the_second_step_paused(app)
    assert not caller.wait(0.1) and set(app.notes()) == {"exported"}
    caller.resume("publish")
    app.expect("announced")
    assert app.errors == []


@sources_and_places(every_place_under=["loop"], without=["job"])
def test_a_step_that_is_still_paused_at_a_stop_never_runs_and_is_reported(app, source, place):
    app.save(CHAIN, place, source)
    assert start_with_the_second_step_paused(app).stop(PATIENCE)
    assert set(app.notes()) == {"exported"}
    assert app.states("Shop.on_publish") == ["interrupted"] * len(app.notes())
    assert ["paused" in str(error) for error in app.errors] == [True] * len(app.notes())


def test_a_watched_file_whose_chain_met_a_pause_is_not_yet_handled(app):
    app.save(CHAIN, source="watch")
    assert start_with_the_second_step_paused(app).stop(PATIENCE)
    app.caller().start().resume("publish")
    app.expect("announced")
    assert app.notes() == ["exported", "exported", "published", "announced"]


@both_stores
def test_a_paused_step_of_a_job_chain_waits_in_the_store(app):
    app.save(CHAIN)
    caller = app.caller()
    caller.pause("publish")
    caller.enqueue("work")
    drained(caller)
    (waiting,) = caller.jobs.list(state="queued")
    assert (waiting.handler, waiting.attempts, app.notes()) == ("Shop.on_publish", 0, ["exported"])
    caller.resume("publish")
    drained(caller)
    assert app.notes() == ["exported", "published", "announced"]


RENAMED = """
    class {name}(Runner):
        @periodic(0.05)
        def charge(self):
            note("charged", "{name}")

        @periodic(0.05)
        def tick(self):
            note("{name}")

        def on_ship(self):
            pass
"""


@both_stores
@pytest.mark.parametrize("other_starts", [0, 1])
def test_a_pause_outlasts_the_renaming_of_its_class(app, other_starts):
    app.save(RENAMED.format(name="Shop"))
    caller = app.caller().start()
    app.expect("Shop")
    assert caller.stop(PATIENCE)
    caller.enqueue("ship")
    app.command("pause", "Shop.charge")

    app.save(RENAMED.format(name="Market"))
    for _ in range(other_starts):
        caller = app.caller().start()
        app.expect("Market")
        assert caller.stop(PATIENCE)
    ticks = len(app.notes("Market"))
    daemon = app.spawn("periodic")
    app.expect("Market", ticks + 3)
    assert "charged Market" not in app.notes()
    if not other_starts:
        wait_until(lambda: "Shop.charge" in daemon.err, "the pause to be named")
        wait_until(lambda: "Shop.on_ship" in daemon.err, "the job to be named")
    app.command("resume", "Market.charge")
    wait_until(lambda: "charged Market" in app.notes(), "the resumed handler")
    assert terminate(daemon) == 0

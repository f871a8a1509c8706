"""If `runner health` passes, due work is being done."""

import math
import re
import threading
from contextlib import suppress

import pytest
from app_support import HurriedClock, app_fixture, both_stores, terminate  # noqa: F401
from store_faults import refusing_writes
from support import PATIENCE, wait_until

from runner import MissedRun, Runner, StoreError, periodic, repeat, thread


class Metronome(Runner):
    """Has the daemon look at its clock often, however it waits."""

    @periodic(0.01, overlap="allow", per_process=True)
    @thread
    def beat(self): ...


@pytest.fixture
def release(app):
    event = threading.Event()
    yield event
    event.set()


def problems(app, caller):
    caller.resume()  # brings a heartbeat
    return app.problems()


def missed(app):
    return " ".join(map(str, app.reported(MissedRun)))


def offset_for(clock, period, first_slot_in):
    """Puts a schedule's first slot that many seconds ahead. Slots count from a Monday, 4 days into 1970."""
    return round(clock.now() + first_slot_in - 4 * 86400) % period


@pytest.mark.parametrize(
    ("app", "period", "seconds"),
    [("sqlite", 3600, 75), ("sqlite", 2, 20), ("postgres", 2, 20)],
    ids=["a slot waits a minute", "three are lost over 10 s", "on postgres"],
    indirect=["app"],
)
def test_a_plain_handler_that_holds_up_another_is_named(app, release, period, seconds):
    clock, hanging = HurriedClock(), threading.Event()

    class Shop(Runner):
        @repeat(1)
        def hang(self):
            hanging.set()
            release.wait()

        @periodic(period, offset=offset_for(clock, period, 10))
        def collect(self): ...

    caller = app.caller(Shop, Metronome, clock=clock).start()
    assert hanging.wait(PATIENCE)
    clock.hurry(seconds)
    wait_until(lambda: "Shop.hang" in missed(app), "a MissedRun that names the one in the way")
    wait_until(lambda: "Shop.hang" in problems(app, caller), "health to name it")
    clock.hurry(20)
    assert len(app.errors) == 1  # not one for each slot
    release.set()
    wait_until(lambda: not problems(app, caller), "health to pass again")


def test_a_short_wait_behind_another_handler_is_no_trouble(app, release):
    clock, hanging, collected = HurriedClock(), threading.Event(), threading.Event()

    class Shop(Runner):
        @repeat(1)
        def slow(self):
            hanging.set()
            release.wait()

        @periodic(3600, offset=offset_for(clock, 3600, 10))
        def collect(self):
            collected.set()

    caller = app.caller(Shop, Metronome, clock=clock).start()
    assert hanging.wait(PATIENCE)
    clock.hurry(30)
    assert problems(app, caller) == ""
    release.set()
    assert collected.wait(PATIENCE)
    assert app.errors == []


def overrunning(app, release, usual_seconds, in_background):
    """A handler with slots 30 s apart. Three runs take their usual time, and the fourth hangs."""
    clock, starts = HurriedClock(), []

    class Shop(Runner):
        @periodic(30)
        @thread(in_background)
        def collect(self, ctx):
            starts.append(ctx.scheduled_at)
            ends_at = clock.monotonic() + (usual_seconds if len(starts) <= 3 else math.inf)
            while clock.monotonic() < ends_at and not release.wait(0.002):
                pass

    caller = app.caller(Shop, Metronome, clock=clock).start()

    def has_begun_to_hang():
        if usual_seconds or not caller.status()["Shop.collect"].running:  # or a quick run would seem slow
            clock.hurry(1)
        return len(starts) > 3

    wait_until(has_begun_to_hang, "the fourth run")
    return caller, clock


@pytest.mark.parametrize("in_background", [False, True], ids=["plain", "thread"])
def test_a_run_far_past_its_usual_time_that_costs_a_slot_is_named(app, release, in_background):
    caller, clock = overrunning(app, release, 0, in_background)
    clock.hurry(100)
    wait_until(lambda: "Shop.collect" in missed(app), "a MissedRun")
    wait_until(lambda: "Shop.collect" in problems(app, caller), "health to name it")
    release.set()
    wait_until(lambda: not problems(app, caller), "health to pass again")


def test_a_run_within_ten_times_its_usual_time_may_skip_slots(app, release):
    caller, clock = overrunning(app, release, 20, in_background=True)
    clock.hurry(100)
    wait_until(lambda: caller.status()["Shop.collect"].skipped >= 2, "skipped slots")
    assert (problems(app, caller), app.errors) == ("", [])


@both_stores
@pytest.mark.parametrize("tables", ["slot", "job"])
def test_health_fails_while_the_store_refuses_claims(app, tables):
    clock, ticked = HurriedClock(), threading.Event()

    class Shop(Runner):
        @periodic(0.1)
        def tick(self):
            ticked.set()

        def on_ship(self): ...

    caller = app.caller(Shop, clock=clock).start()
    assert ticked.wait(PATIENCE)
    caller.pause("ship")
    caller.enqueue("ship")
    with refusing_writes(app.store, tables):
        caller.resume("ship")
        wait_until(lambda: clock.hurry(10) or app.problems(), "health to fail")
    with suppress(StoreError):  # if the error has lasted long enough to stop it
        caller.stop()


SCHEDULED = """
    class {name}(Runner):
        @periodic(0.2)
        def tick(self):
            note("{name}")
"""


def test_health_fails_for_a_schedule_that_no_process_has(app):
    app.save(SCHEDULED.format(name="Shop"))
    for name in ("Kept", "Removed", "Forgotten"):
        app.save(SCHEDULED.format(name=name), path=f"other/{name.lower()}.py")
    survivor, other = app.spawn("periodic"), app.spawn("periodic", "--dir", "other")
    app.expect("Shop")
    app.expect("Forgotten")
    assert app.problems() == ""

    def named():
        return set(re.findall(r"(\w+)\.tick", app.problems()))

    other.kill()
    wait_until(lambda: named() == {"Kept", "Removed", "Forgotten"}, "health to name the three schedules")
    app.command("forget", "Forgotten.tick")
    assert named() == {"Kept", "Removed"}
    assert "Kept.tick" in app.command("forget", "Kept.tik", code=2).err

    for name in ("removed", "forgotten"):
        (app.folder / "other" / f"{name}.py").unlink()
    other = app.daemon("periodic", "--dir", "other")
    wait_until(lambda: not app.problems(), "health to pass again")
    assert (terminate(other), terminate(survivor)) == (0, 0)

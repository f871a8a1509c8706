"""Slots that downtime or a step of the clock takes away."""

import logging
import re

import pytest
from app_support import StillClock, app_fixture, both_stores  # noqa: F401
from support import PATIENCE

from runner import MissedRun, Runner, cron, periodic


@both_stores
@pytest.mark.parametrize(
    ("catch_up", "count", "last", "ran"), [(False, "4|four", "13:00", []), (True, "3|three", "12:00", [13])]
)
def test_downtime_leaves_one_report_and_one_record_of_all_its_slots(app, catch_up, count, last, ran):
    hours = []

    class Shop(Runner):
        @periodic("1h", catch_up=catch_up)
        def collect(self, ctx):
            hours.append(ctx.scheduled_at.hour)

    for start in ("08:59:30", "13:20:00", "13:30:00"):
        clock = StillClock(start)
        caller = app.caller(Shop, clock=clock)
        caller.tick()
        clock.skip(30)
        caller.tick()
        assert caller.stop(PATIENCE)
    assert hours == [9, *ran]
    assert [type(error) for error in app.errors] == [MissedRun]
    (record,) = app.json("history", "--state", "missed")
    for text in (str(app.errors[0]), record["error"]):
        assert re.search(rf"\b({count})\b", text)
        assert "10:00" in text and last in text


class Ticking(Runner):
    def __init__(self):
        self.slots, self.fixed = [], []

    @periodic("1s")
    def often(self, ctx):
        self.slots.append(f"{ctx.scheduled_at:%X}")

    @cron("0 12 * * *")
    def noon(self, ctx):
        self.fixed.append(f"{ctx.scheduled_at:%X}")


def tick_through(caller, clock, *skips):
    for seconds in skips:
        clock.skip(seconds)
        caller.tick()


@pytest.mark.parametrize(
    ("app", "stored"), [("sqlite", False), ("sqlite", True), ("postgres", True)], indirect=["app"]
)
def test_a_frequent_schedule_goes_on_after_a_long_step_back(app, stored, caplog):
    caplog.set_level(logging.INFO)
    shop, clock = Ticking(), StillClock("11:59:58.5")
    caller = app.caller(shop, clock=clock, store=app.store if stored else None)
    tick_through(caller, clock, 0, 1, 1, 1)
    assert shop.fixed == ["12:00:00"]
    caplog.clear()
    clock.step(-7200)
    tick_through(caller, clock, 0, 1, 1, 1)
    assert shop.slots[-3:] == ["10:00:02", "10:00:03", "10:00:04"]
    assert "clock" in caplog.text.lower()
    tick_through(caller, clock, 7190, *[1] * 10)
    assert shop.fixed == ["12:00:00"]


def test_after_a_short_step_back_no_slot_fires_twice(app):
    shop, clock = Ticking(), StillClock("09:00:00.5")
    caller = app.caller(shop, clock=clock)
    tick_through(caller, clock, 0, 1, 1)
    clock.step(-30)
    tick_through(caller, clock, *[1] * 31)
    assert shop.slots == ["09:00:01", "09:00:02", "09:00:03"]

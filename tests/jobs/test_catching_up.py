"""Catch-up beside live daemons, and beside `@first_run`."""

from random import SystemRandom
from unittest.mock import patch

import pytest
from job_support import SetClock, history

from runner import Runner, first_run, periodic


def jittered(catch_up):
    class Report(Runner):
        slots = []  # noqa: RUF012

        @periodic("1h", jitter="10m", catch_up=catch_up)
        def run(self, ctx):
            self.slots.append(f"{ctx.since:%H:%M}-{ctx.scheduled_at:%H:%M}")

    return Report


def in_its_jitter(new_caller, report, clock):
    """A daemon that will run the slot of 09:00 at 09:10, and one that has started at 09:01."""
    first, second = new_caller(report, clock=clock), new_caller(report, clock=clock)
    first.draws = max
    tick_at(clock, first, "08:30", "09:00")
    tick_at(clock, second, "09:01", "09:02")
    return first, second


def tick_at(clock, caller, *times):
    for time in times:
        clock.set(time)
        with patch.object(SystemRandom, "uniform", staticmethod(getattr(caller, "draws", min))):
            caller.tick()


def test_a_slot_that_a_live_daemon_is_about_to_run_is_not_missed(store, new_caller):
    report, clock = jittered(catch_up=False), SetClock("08:30")
    first, second = in_its_jitter(new_caller, report, clock)
    tick_at(clock, first, "09:10")
    first.stop()
    tick_at(clock, second, "09:11", "10:00", "10:01")
    assert (report.slots, second.errors) == (["08:30-09:00", "09:00-10:00"], [])


@pytest.mark.parametrize("catch_up", [True, False])
def test_a_slot_left_to_a_daemon_that_then_goes_is_caught_up(store, new_caller, catch_up):
    report, clock = jittered(catch_up), SetClock("08:30")
    first, second = in_its_jitter(new_caller, report, clock)
    assert history(second) == []
    first.stop()
    tick_at(clock, second, "09:03", "09:04")
    assert history(second) == [("succeeded" if catch_up else "missed", "09:00")]
    assert (report.slots, len(second.errors)) == (["08:30-09:00"] * catch_up, not catch_up)


@pytest.mark.parametrize("back_at", ["10:05", "10:55"])
def test_the_first_run_stands_in_for_a_missed_slot(store, new_caller, back_at):
    periods, clock = [], SetClock("08:50")

    class Report(Runner):
        @first_run
        @periodic("1h")
        def run(self, ctx):
            periods.append((f"{ctx.since:%H:%M}", ctx.scheduled_at and f"{ctx.scheduled_at:%H:%M}"))

    for times in (("08:50", "09:00"), (back_at, "10:56", "11:00")):
        periods.clear()
        tick_at(clock, caller := new_caller(Report, clock=clock), *times)
        caller.stop()
    assert (periods, caller.errors) == ([("09:00", None), (back_at, "11:00")], [])
    assert history(caller, state="skipped") == [("skipped", "10:00")]

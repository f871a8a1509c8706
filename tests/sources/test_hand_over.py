"""One caller taking over from another, as a reload does."""

import gc
import weakref
from itertools import pairwise

import pytest
from source_helpers import Flag, HandClock, Seen, second, tick_after
from support import PATIENCE, wait_until

from runner import PeriodicCaller, Runner, first_run, periodic, repeat, retry


class Beat(Runner):
    def __init__(self, seen):
        self.seen = seen

    @periodic(10)
    def aligned(self, ctx):
        self.seen.append(("aligned", second(ctx.since), second(ctx.scheduled_at)))

    @periodic(10, align=False)
    def elapsed(self, ctx):
        self.seen.append(("elapsed", second(ctx.since), second(ctx.scheduled_at)))


@pytest.mark.parametrize("old_sees_it", [True, False])
def test_a_slot_at_the_hand_over_runs_once_and_periods_join_up(periodic_caller, old_sees_it):
    seen, clock = [], HandClock(3)
    old, new = (periodic_caller(Beat(seen), clock=clock) for _ in range(2))
    first = old.prepare({}, manual=True)
    tick_after(old, 0, 11)
    new.prepare({}, manual=True, replacing=first)
    tick_after(old, 10) if old_sees_it else clock.advance(10)
    tick_after(new, 0, 10)
    old.tick()
    assert first.finished.is_open
    assert [each[1:] for each in seen if each[0] == "aligned"] == [(3, 10), (10, 20), (20, 30)]
    assert [each[1:] for each in seen if each[0] == "elapsed"] == [(3, 13), (13, 23), (23, 33)]


def test_many_hand_overs_double_no_slot_and_free_the_old_callers():
    slots, callers, lifecycle = [], weakref.WeakSet(), None

    class Job(Runner):
        @periodic(0.01, overlap="allow")
        def beat(self, ctx):
            slots.append(ctx.scheduled_at)

    for _ in range(20):
        callers.add(caller := PeriodicCaller(Job, tz="UTC", graceful=False))
        previous, lifecycle = lifecycle, caller.prepare({}, replacing=lifecycle)
        lifecycle.run_in_background()
        assert previous is None or previous.finished.wait(HandClock(), PATIENCE)
        wait_until(lambda caller=caller: caller.status()["Job.beat"].executed)
    caller.stop()
    del previous
    assert all(a != b for a, b in pairwise(sorted(slots)))
    wait_until(lambda: gc.collect() >= 0 and len(callers) == 1, "the old callers to be freed")


def test_a_long_old_run_is_neither_cut_off_nor_in_the_way(periodic_caller):
    release, seen = Flag(), Seen()

    class Old(Runner, name="Job"):
        @retry(1, delay=0.01)
        @repeat()
        def work(self, ctx):
            seen.put(("old", ctx.attempt, ctx.cancelled))
            release.expect()
            assert ctx.attempt == 2

    class New(Runner, name="Job"):
        @repeat(1)
        def work(self):
            seen.put("new")

    old = periodic_caller(Old).prepare({})
    old.run_in_background()
    seen.take()
    periodic_caller(New).prepare({}, replacing=old).run_in_background()
    assert seen.take() == "new"
    release.set()
    assert old.finished.wait(HandClock(), PATIENCE)
    assert seen.take() == ("old", 2, False) and seen.empty()


def test_a_slot_that_waits_for_its_jitter_still_runs_in_the_old_caller(periodic_caller):
    slots, clock = Seen(), HandClock(99.99)

    class Job(Runner):
        @periodic(100, jitter=0.05)
        def beat(self, ctx):
            slots.put(second(ctx.scheduled_at))

    old = periodic_caller(Job, clock=clock)
    first = old.prepare({})
    first.run_in_background()
    clock.advance(1)
    wait_until(lambda: second(old.status()["Job.beat"].next_at) == 200 and first.ready.is_open)
    new = periodic_caller(Job, clock=clock)
    new.prepare({}, manual=True, replacing=first).tick()
    clock.advance(1)
    assert slots.take() == 100 and first.finished.wait(clock, PATIENCE)
    new.stop()
    assert slots.empty()


class Unready(Runner):
    @first_run
    @retry(1, delay="1h")
    def set_up(self):
        raise OSError


def test_the_old_caller_fires_until_the_new_one_is_set_up(periodic_caller):
    seen, clock = [], HandClock()
    old = periodic_caller(Beat(seen), clock=clock)
    first = old.prepare({}, manual=True)
    periodic_caller(Unready, clock=clock).prepare({}, manual=True, replacing=first).tick()
    tick_after(old, 0, 10)
    assert len(seen) == 2


def test_replacing_one_that_never_got_going_retires_the_one_before_it(periodic_caller):
    seen, clock = [], HandClock()
    first = periodic_caller(Beat(seen), clock=clock).prepare({}, manual=True)
    first.tick()
    stuck = periodic_caller(Unready, clock=clock).prepare({}, manual=True, replacing=first)
    stuck.tick()
    clock.advance(10)
    periodic_caller(Beat(seen), clock=clock).prepare({}, manual=True, replacing=stuck).tick()
    first.tick()
    assert first.finished.is_open and seen == [("aligned", 0, 10), ("elapsed", 0, 10)]

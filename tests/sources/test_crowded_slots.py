import queue
import sys
from collections import Counter

import pytest
from source_helpers import HandClock, second, tick_after
from support import PATIENCE

from runner import PeriodicCaller, Runner, max_failures, on, periodic, priority, retry, then, thread


def test_a_crowd_runs_each_slot_once():
    runs, rounds = Counter(), queue.SimpleQueue()

    def make(number):
        @periodic(1)
        def method(self, ctx, word):
            runs[number, ctx.scheduled_at, word] += 1
            if number == 599:
                rounds.put(ctx.scheduled_at)

        return method

    crowd = type("Crowd", (Runner,), {f"handler_{number}": make(number) for number in range(600)})
    with PeriodicCaller(crowd).start(word="given"):
        slots = [rounds.get(timeout=PATIENCE) for _ in range(3)]
    assert slots == sorted(set(slots)) and set(runs.values()) == {1}
    assert {(number, word) for number, _, word in runs} == {(number, "given") for number in range(600)}


SIZE = 250
#: So close to the slot that its runs are built.
JUST_BEFORE = 60 - 0.005


def crowd(mark_for=lambda number: periodic(60), **others):
    """Each run notes its name, slot and period in `seen`. `acts` has what else to do, by name."""

    def make(name):
        def method(self, ctx):
            self.seen.append((name, second(ctx.scheduled_at), second(ctx.since)))
            return self.acts.get(name, lambda: None)()

        return method

    methods = {f"h{number}": mark_for(number)(make(f"h{number}")) for number in range(SIZE)}
    for name, marks in others.items():
        methods[name] = make(name)
        for mark in marks:
            methods[name] = mark(methods[name])
    return type("Crowd", (Runner,), {**methods, "seen": [], "acts": {}})


def names(runner):
    return [name for name, *_ in runner.seen]


def runs_of(runner, name):
    return [each[1:] for each in runner.seen if each[0] == name]


@pytest.fixture(params=["plain", "stored"])
def booked(request, periodic_caller, tmp_path):
    """Gives a caller whose clock stands just before the first slot."""

    def start(runner):
        store = tmp_path / "state.db" if request.param == "stored" else None
        caller = periodic_caller(runner, clock=HandClock(), store=store)
        tick_after(caller, 0, JUST_BEFORE)
        assert runner.seen == []
        return caller

    return start


def test_a_crowd_runs_by_priority_with_those_that_are_not_built_ahead(booked):
    stacked = [periodic(60), periodic(120)]
    runner = crowd(
        lambda number: periodic(60, overlap=("skip", "queue", "allow")[number % 3]),
        last=[*stacked, priority(-1)],
        urgent=[periodic(60), priority(2)],
        early=[*stacked, priority(1)],
    )
    caller = booked(runner)
    tick_after(caller, 0.006, JUST_BEFORE - 0.001, 0.006)
    order = ["urgent", "early", *(f"h{number}" for number in range(SIZE)), "last"]
    assert runner.seen == [(name, slot, slot - 60) for slot in (60, 120) for name in order]
    assert {(each.executed, each.running, each.skipped) for each in caller.status().values()} == {(2, 0, 0)}


def test_a_crowd_s_chains_threads_and_failures_go_as_any_others(booked):
    runner = crowd(
        head=[periodic(60), then("step")],
        step=[on("step")],
        aside=[periodic(60), thread],
        bad=[periodic(60), max_failures(1)],
    )
    runner.acts["bad"] = lambda: 1 / 0
    caller = booked(runner)
    for seconds in (0.006, JUST_BEFORE - 0.001, 0.006):
        tick_after(caller, seconds)
        caller.join()
    counts = Counter(names(runner))
    assert (counts.pop("bad"), set(counts.values()), len(counts)) == (1, {2}, SIZE + 3)
    assert [type(error) for error in caller.errors] == [ZeroDivisionError]


def test_a_run_that_is_still_going_costs_only_its_own_slot(booked):
    runner = crowd(slow=[periodic(60), priority(1), retry(1, delay="1h", max_delay="1h")])
    runner.acts["slow"] = lambda: 1 / 0
    caller = booked(runner)
    tick_after(caller, 0.006, JUST_BEFORE - 0.001, 0.006)
    counts = Counter(names(runner))
    assert (counts.pop("slow"), set(counts.values()), caller.status()["Crowd.slow"].skipped) == (1, {2}, 1)


def test_a_pause_just_before_the_slot_holds(booked):
    caller = booked(runner := crowd())
    caller.pause("Crowd.h7")
    tick_after(caller, 0.006)
    assert len(runner.seen) == SIZE - 1 and caller.status()["Crowd.h7"].skipped == 1
    caller.resume("Crowd.h7")
    tick_after(caller, JUST_BEFORE - 0.001, 0.006)
    assert runs_of(runner, "h7") == [(120, 0)]


def test_a_pause_by_an_earlier_turn_holds(booked):
    caller = booked(runner := crowd())
    runner.acts["h0"] = lambda: caller.pause("Crowd.h7")
    tick_after(caller, 0.006)
    assert len(runner.seen) == SIZE - 1 and caller.status()["Crowd.h7"].skipped == 1


def test_a_poke_just_before_the_slot_runs_at_once_and_the_slot_too(booked):
    caller = booked(runner := crowd())
    caller.poke("Crowd.h7")
    tick_after(caller, 0, 0.006)
    assert runs_of(runner, "h7") == [(None, 0), (60, JUST_BEFORE)]
    assert runs_of(runner, "h8") == [(60, 0)] and len(runner.seen) == SIZE + 1


def test_a_later_turn_can_poke_a_handler_that_has_had_its_own(booked):
    caller = booked(runner := crowd())
    runner.acts["h9"] = lambda: caller.poke("Crowd.h7")
    tick_after(caller, 0.006)
    assert runs_of(runner, "h7") == [(60, 0), (None, 60)]


def test_a_stop_just_before_the_slot_leaves_no_trace_of_it(periodic_caller, tmp_path):
    caller = periodic_caller(runner := crowd(), clock=HandClock(), store=tmp_path / "state.db")
    tick_after(caller, 0, JUST_BEFORE)
    assert caller.stop(PATIENCE)
    assert (runner.seen, caller.store.history.count()) == ([], 0)


def test_a_stop_that_is_cut_short_keeps_the_successes_before_it(periodic_caller, tmp_path):
    caller = periodic_caller(runner := crowd(), clock=HandClock(), store=tmp_path / "state.db")
    runner.acts.update(h100=sys.exit, h101=sys.exit)
    with pytest.raises(SystemExit):
        tick_after(caller, 0, JUST_BEFORE, 0.006)
    states = Counter(run.state for run in caller.store.history.find(limit=SIZE))
    assert states == {"succeeded": 100, "failed": 2, "interrupted": SIZE - 102}


def test_a_suspend_just_before_the_slot_gives_one_run_for_the_newest(booked):
    caller = booked(runner := crowd())
    caller.clock.step(180.006)
    caller.tick()
    assert runner.seen == [(f"h{number}", 240, 0) for number in range(SIZE)]


def test_two_daemons_fire_a_crowd_once_and_record_each_run_s_own_time(each_store, periodic_caller):
    runner, clock = crowd(), HandClock()
    runner.acts["h1"] = lambda: clock.advance(5)
    first, other = (periodic_caller(runner, clock=clock, store=each_store) for _ in range(2))
    for seconds in (0, JUST_BEFORE):
        tick_after(first, seconds)
        other.tick()
    clock.advance(0.006)
    runner.acts["h0"] = lambda: (other.tick(), "done")[1]
    first.tick()
    assert sorted(names(runner)) == sorted(f"h{number}" for number in range(SIZE))
    records = {run.handler: run for run in first.store.history.find(limit=2 * SIZE)}
    assert [run.state for run in records.values()] == ["succeeded"] * SIZE
    lengths = [records[name].finished_at - records[name].started_at for name in ("Crowd.h0", "Crowd.h1")]
    assert (lengths, records["Crowd.h0"].result) == ([0, 5], "'done'")
    runner.acts.clear()
    tick_after(other, 55)
    assert runs_of(runner, "h7") == [(60, 0), (120, 60)]

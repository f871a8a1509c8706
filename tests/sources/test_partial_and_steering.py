"""`partial` and `ctx.since`, and steering by poke and pause."""

import pytest
from source_helpers import Flag, HandClock, Seen, ends, second, simulated, tick_after

from runner import (
    MissingArgumentError,
    Runner,
    UsageError,
    first_run,
    on,
    periodic,
    priority,
    repeat,
    thread,
)


class Metrics(Runner):
    def __init__(self):
        self.calls = []

    @on("flush")
    @periodic(15)
    def flush(self, partial, ctx):
        self.calls.append((partial, second(ctx.since), second(ctx.scheduled_at)))


@pytest.fixture(params=[None, ":memory:"])
def metrics(request, periodic_caller):
    runner = Metrics()
    periodic_caller(runner, clock=HandClock(5), store=request.param).tick()
    return runner


def test_partial_is_true_for_the_first_run_and_the_last_call(metrics):
    tick_after(metrics.caller, 10, 15, 4)
    metrics.caller.stop()
    assert metrics.calls == [(True, 5, 15), (False, 15, 30), (True, 30, None)]


def test_partial_is_true_for_a_poke_and_the_run_after_it(metrics):
    tick_after(metrics.caller, 10, 5)
    metrics.caller.poke("flush")
    tick_after(metrics.caller, 0, 10, 15)
    assert metrics.calls[1:] == [(True, 15, None), (True, 20, 30), (False, 30, 45)]


def test_partial_is_true_for_a_call_by_tag_and_the_run_after_it(metrics):
    tick_after(metrics.caller, 10, 5)
    metrics.caller.run("flush")
    tick_after(metrics.caller, 10)
    assert metrics.calls[1][0] is True and metrics.calls[2:] == [(True, 20, 30)]


def test_a_merged_run_covers_all_that_passed(metrics):
    tick_after(metrics.caller, 10, 50)
    assert metrics.calls[1:] == [(False, 15, 60)]


@pytest.mark.parametrize("which", [None, "flush", "Metrics.flush"])
@pytest.mark.parametrize("ticks_meanwhile", [True, False])
def test_paused_slots_are_not_made_up(metrics, which, ticks_meanwhile):
    caller = metrics.caller
    tick_after(caller, 10)
    caller.pause(which)
    tick_after(caller, 15, 16) if ticks_meanwhile else caller.clock.advance(31)
    caller.resume(which)
    tick_after(caller, 0, 14)
    assert metrics.calls[1:] == [(False, 15, 60)]


def test_one_handler_can_be_resumed_while_the_rest_stay_paused(periodic_caller):
    first, second_one = Metrics(), Metrics()
    caller = periodic_caller(first, second_one, clock=HandClock())
    caller.pause()
    caller.resume("Metrics#2.flush")
    tick_after(caller, 0, 15)
    assert (len(first.calls), len(second_one.calls)) == (0, 1)


def test_a_stop_begins_no_waiting_turn_and_the_last_call_covers_its_period(periodic_caller):
    class Stopper(Runner):
        @priority(1)
        @periodic(30)
        def halt(self):
            self.caller.stop()

    caller = periodic_caller(runner := Metrics(), Stopper, clock=HandClock())
    tick_after(caller, 0, 15, 15)
    assert runner.calls == [(True, 0, 15), (True, 15, None)]
    assert caller.status()["Metrics.flush"].skipped == 1


def test_a_slot_that_the_store_has_given_out_runs_despite_a_stop(periodic_caller):
    class Job(Runner):
        @periodic(30)
        def halt(self):
            self.caller.stop()

        @periodic(30)
        def backup(self): ...

    caller = periodic_caller(Job, clock=HandClock(), store=":memory:")
    tick_after(caller, 0, 30)
    assert caller.status()["Job.backup"].executed == 1


def test_a_handler_without_partial_gets_no_last_call():
    class Job(Runner):
        @periodic(15)
        def beat(self): ...

    assert ends(simulated(Job, seconds=20)) == [15]


@pytest.mark.parametrize(("overlap", "count"), [("skip", 1), ("queue", 2), ("allow", 3)])
def test_a_poke_obeys_the_overlap_rule(periodic_caller, overlap, count):
    release, began = Flag(), Seen()

    class Job(Runner):
        @thread
        @periodic("1d", overlap=overlap)
        def beat(self):
            began.put(None)
            release.expect()

    caller = periodic_caller(Job, clock=HandClock())
    caller.tick()
    for _ in range(3):
        caller.poke("Job.beat")
    release.set()
    caller.join()
    caller.tick()
    began.take(count)
    caller.stop()
    assert caller.status()["Job.beat"].executed == count


def test_a_poke_right_after_the_start_waits_for_the_set_up(periodic_caller):
    poked, order = Flag(), []

    class Job(Runner):
        @first_run
        def early(self):
            poked.expect()

        @first_run
        def set_up(self):
            order.append("set-up")

        @priority(5)
        def on_work(self):
            order.append("work")

    caller = periodic_caller(Job).start()
    caller.poke("work")
    poked.set()
    caller.wait()
    assert order == ["set-up", "work"]


def test_a_poke_from_a_handler_during_shutdown_fails_nothing(periodic_caller, caplog):
    class Job(Runner):
        @repeat(1)
        def last(self):
            self.caller.stop()
            self.caller.poke("work")

        def on_work(self):
            raise AssertionError

    periodic_caller(Job, collect=False).run()
    assert "poked too late" in caplog.text


def test_a_poke_needs_a_start_and_the_handlers_arguments(periodic_caller):
    class Job(Runner):
        def on_work(self, name): ...

    caller = periodic_caller(Job)
    with pytest.raises(UsageError, match="started"):
        caller.poke("work")
    caller.tick()
    with pytest.raises(MissingArgumentError, match="cannot be poked"):
        caller.poke("work")

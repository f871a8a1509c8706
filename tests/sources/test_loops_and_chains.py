"""`@repeat`, chains under sources, and `@max_failures`."""

from datetime import timedelta

import pytest
from source_helpers import HandClock, ends, methods, simulated, tick_after
from support import PATIENCE

from runner import (
    Fail,
    Runner,
    Stop,
    UsageError,
    max_failures,
    on,
    periodic,
    repeat,
    retry,
    then,
    thread,
)


def looping(function, *marks, **options):
    for mark in (repeat(**options), *marks):
        function = mark(function)
    return type("Job", (Runner,), {"loop": function})()


def test_each_result_feeds_the_next_turn():
    job = looping(lambda self, a, b, result=None: {"a": b, "b": a + b}, times=5, args={"a": 0, "b": 1})
    assert [run.result["b"] for run in simulated(job, seconds=0)] == [1, 2, 3, 5, 8]
    job = looping(lambda self, result: result + 1, times=3, args={"result": 0})
    assert [run.result for run in simulated(job, seconds=0)] == [1, 2, 3]


def test_keys_that_nothing_names_do_not_pile_up():
    job = looping(lambda self, ctx, **rest: {ctx.run_id: len(rest)}, times=50)
    assert max(size for run in simulated(job, seconds=0) for size in run.result.values()) < 5


@pytest.mark.parametrize(("times", "count"), [(0, 0), (2, 2), (None, 11), (-1, 11)])
def test_times_counts_the_turns(times, count):
    assert len(simulated(looping(lambda self: None, times=times, delay=0.1), seconds=1)) == count


@pytest.mark.parametrize(
    ("delay", "times"),
    [
        ("20s", [5, 30, 55]),
        (lambda end: 60 - end.second, [5, 65]),
        (lambda end: end + timedelta(seconds=40), [5, 50]),
        (lambda end: (end + timedelta(seconds=40)).replace(tzinfo=None), [5, 50]),
    ],
)
def test_the_delay_counts_from_the_end_of_a_turn(delay, times):
    assert ends(simulated(looping(lambda self, ctx: ctx.sleep(5), delay=delay), seconds=70)) == times


@pytest.mark.parametrize("delay", [lambda end: 1 / 0, lambda end: "soon"])
def test_a_broken_delay_is_reported_and_ends_its_loop_alone(periodic_caller, delay):
    caller = periodic_caller(looping(lambda self: None, delay=delay), looping(lambda self: None, times=3))
    assert caller.start().wait(PATIENCE) and len(caller.errors) == 1
    assert [status.executed for status in caller.status().values()] == [1, 3]


def test_a_failed_turn_counts_and_the_next_backs_off():
    outcomes = iter([0, 0, 0, 1, 0, 1])
    job = looping(lambda self: 1 / next(outcomes), times=6)
    assert ends(simulated(job, seconds=100, raise_errors=False)) == [0, 1, 3, 7, 7, 8]


def test_stop_ends_a_loop_quietly():
    def loop(self, result=0):
        if result == 2:
            raise Stop
        return result + 1

    runs = simulated(looping(loop), seconds=0)
    assert [(run.result, run.error) for run in runs] == [(1, None), (2, None), (None, None)]


def test_a_turn_includes_its_chain_and_stop_in_a_step_ends_only_that_chain():
    class Job(Runner):
        @then("follow")
        @repeat(2)
        def head(self): ...

        @thread
        @then("never")
        def on_follow(self, ctx):
            ctx.sleep(10)
            raise Stop

        def on_never(self): ...

    runs = simulated(Job, seconds=100)
    assert (methods(runs), ends(runs)) == (["head", "on_follow"] * 2, [0, 10, 10, 20])


def test_a_loop_takes_one_turn_a_tick_and_obeys_pause_and_poke(periodic_caller):
    turns = []
    caller = periodic_caller(looping(lambda self: turns.append(1), delay=10), clock=HandClock())
    for action, seconds, total in [
        (None, 0, 1),
        (None, 9, 1),
        (None, 1, 2),
        (caller.poke, 1, 3),
        (None, 9, 3),
        (caller.pause, 100, 3),
        (caller.resume, 0, 4),
    ]:
        if action:
            action("Job.loop")
        tick_after(caller, seconds)
        assert len(turns) == total


@pytest.mark.parametrize("options", [{"times": 1.5}, {"times": "3"}, {"delay": -1}, {"args": [1]}])
def test_bad_options_fail_at_the_decorator(options):
    with pytest.raises(UsageError, match="@repeat"):
        repeat(**options)


def test_a_chain_passes_results_by_name_and_threads_run_side_by_side():
    class Job(Runner):
        @then("publish")
        @periodic(60)
        def collect(self, shop):
            return {"orders": 3, "ctx": "never", "partial": "never"}

        @thread
        @on("publish")
        def upload(self, shop, orders, ctx):
            ctx.sleep(10)
            return shop, orders

        @thread
        @on("publish")
        def mail(self, result, ctx):
            ctx.sleep(10)
            return result["orders"], ctx.scheduled_at.minute

    runs = simulated(Job, seconds=100, args={"shop": "eu"})
    assert ([run.result for run in runs[1:]], ends(runs)) == ([("eu", 3), (3, 1)], [60, 70, 70])


def test_a_chains_error_is_reported_once_under_the_step_that_failed(periodic_caller):
    class Job(Runner):
        @then("follow")
        @repeat(1)
        def head(self): ...

        @retry(5)
        def on_follow(self):
            raise Fail("no")

    caller, names = periodic_caller(Job), []
    caller.on_error(lambda error, ctx: names.append((ctx.handler, ctx.attempt)))
    caller.tick()
    assert names == [("Job.on_follow", 1)]


@pytest.mark.parametrize("restarts", [False, True])
def test_max_failures_counts_in_a_row_and_resume_counts_afresh(periodic_caller, restarts):
    outcomes = iter([0, 1, 0, 0, 0, 0, 0])

    class Job(Runner):
        @max_failures(2)
        @periodic(1)
        def beat(self):
            return 1 / next(outcomes)

    caller = periodic_caller(Job, clock=HandClock(), collect=False)
    tick_after(caller, 0, *[1] * 6)
    assert caller.status()["Job.beat"].executed == 4 and caller.wait(0)
    if restarts:
        caller.stop()
    caller.resume("Job.beat")
    tick_after(caller, 0, *[1] * 6)
    assert caller.status()["Job.beat"].executed == 6


@pytest.mark.parametrize("which", ["Job.head", "follow"])
def test_a_step_that_gives_up_ends_its_heads_sources_until_either_is_resumed(periodic_caller, which):
    class Job(Runner):
        @then("follow")
        @periodic(1)
        def head(self): ...

        @max_failures(2)
        def on_follow(self):
            raise OSError

    caller = periodic_caller(Job, clock=HandClock())
    tick_after(caller, 0, *[1] * 5)
    caller.resume(which)
    tick_after(caller, *[1] * 5)
    assert len(caller.errors) == 4


@pytest.mark.parametrize("threaded", [False, True])
def test_max_failures_with_stop_makes_run_raise(periodic_caller, threaded):
    class Job(Runner):
        @thread(threaded)
        @max_failures(3, stop=True)
        @periodic(0.01)
        def beat(self):
            raise KeyError

    caller = periodic_caller(Job)
    for errors in (3, 6):  # a second start needs no `resume`
        with pytest.raises(KeyError):
            caller.run()
        assert len(caller.errors) == errors

"""Overlap, and turns on the one thread."""

import contextvars
import threading

import pytest
from source_helpers import START, HandClock, Seen, ends, methods, second, simulated, tick_after

from runner import (
    Runner,
    first_run,
    on,
    periodic,
    priority,
    repeat,
    retry,
    then,
    thread,
    trigger,
)


def slots(runs, method):
    return [second(run.scheduled_at) for run in runs if run.handler.endswith(f".{method}")]


@pytest.mark.parametrize("in_chain", [False, True])
@pytest.mark.parametrize(
    ("overlap", "began"), [("skip", [10, 40]), ("queue", [10, 35]), ("allow", [10, 20, 30, 40, 50])]
)
def test_overlap_looks_at_the_whole_chain(overlap, began, in_chain):
    class Slow(Runner):
        @thread
        @then("next")
        @periodic(10, overlap=overlap)
        def head(self, ctx):
            times.append(self.caller.clock.now() - START.timestamp())
            ctx.sleep(0 if in_chain else 25)

        @thread
        def on_next(self, ctx):
            ctx.sleep(25 if in_chain else 0)

    times = []
    simulated(Slow, seconds=55)
    assert times == began


def test_a_skip_is_counted_and_logged(periodic_caller, caplog):
    class Failing(Runner):
        @retry(1, delay="1h")
        @periodic(10)
        def beat(self):
            raise OSError

    caller = periodic_caller(Failing, clock=HandClock())
    tick_after(caller, 0, 10, 10, 10)
    status = caller.status()["Failing.beat"]
    assert (status.running, status.skipped) == (1, 2)
    assert "Failing.beat was skipped" in caplog.text
    caller.stop()
    assert [type(error) for error in caller.errors] == [OSError]


@pytest.mark.parametrize("overlap", ["skip", "queue", "allow"])
def test_a_slow_plain_handler_merges_plain_slots_and_delays_no_thread(overlap, caplog):
    class Mixed(Runner):
        @periodic("1d", offset=5)
        def slow(self, ctx):
            ctx.sleep(40)

        @periodic(10, overlap=overlap)
        def plain(self): ...

        @thread
        @periodic(10)
        def threaded(self): ...

    runs = simulated(Mixed, seconds=50)
    assert (slots(runs, "plain"), ends(runs, "plain")) == ([40, 50], [45, 50])
    assert ends(runs, "threaded") == [10, 20, 30, 40, 50]
    assert "Mixed.slow took 40" in caplog.text and "delayed Mixed.plain" in caplog.text


def test_plain_handlers_all_run_on_the_thread_that_called_run(periodic_caller):
    class Everything(Runner):
        def note(self, name):
            threads[name] = threading.current_thread()
            if len(threads) == 4:
                self.caller.stop()

        @first_run
        def first(self):
            self.note("first")

        @periodic(0.01)
        def slot(self):
            self.note("slot")

        @trigger(iter([1]))
        def value(self):
            self.note("value")

        @thread
        @then("after")
        @repeat(1)
        def away(self): ...

        def on_after(self):
            self.note("after")

    threads = {}
    periodic_caller(Everything).run()
    assert set(threads.values()) == {threading.current_thread()}


def test_a_busy_loop_of_high_priority_starves_nobody():
    class Loops(Runner):
        @repeat(3)
        def low(self): ...

        @priority(9)
        @repeat(3)
        def high(self): ...

    assert methods(simulated(Loops, seconds=0)) == ["high", "low"] * 3


def test_a_threaded_run_sees_the_set_up_but_not_what_a_plain_handler_is_doing(periodic_caller):
    variable, seen = contextvars.ContextVar("variable", default=None), Seen()

    class Mixed(Runner):
        @first_run
        def set_up(self):
            variable.set("set-up")

        @then("follow")
        @repeat(1)
        def plain(self):
            variable.set("plain")
            self.caller.poke("look")
            assert seen.take() == "set-up"

        @thread
        @on("look", "follow")
        def look(self):
            seen.put(variable.get())

    caller = periodic_caller(Mixed).start()
    caller.wait()
    assert (seen.take(), caller.errors) == ("plain", [])

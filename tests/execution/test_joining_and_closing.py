import gc
import sys
import threading
import time
import weakref
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from calling_helpers import ask, counts, declare, every_place
from support import PATIENCE, wait_until

from runner import Caller, HandlerTimeout, Runner, UsageError, limit, retry, thread, timeout


def test_join_waits_for_runs_and_those_that_they_start():
    go, done = threading.Event(), []

    class Shop(Runner):
        @thread
        def on_x(self, depth):
            go.wait(PATIENCE)
            self.caller.run("x", depth=depth - 1) if depth else done.append(True)

    with Caller(Shop) as caller:
        assert not caller.running
        [future] = caller.run("x", depth=20)
        assert isinstance(future, Future)
        assert caller.running and caller.join("10ms") is False
        go.set()
        assert caller.join() is True
        assert done and not caller.running


@every_place
@pytest.mark.parametrize("marks", [(), (timeout(PATIENCE),)], ids=["untimed", "timed"])
@pytest.mark.parametrize("call", ["run", "arun"])
def test_a_handler_never_waits_for_itself(place, marks, call):
    with Caller(declare(place, lambda ctx: (caller.join(), caller.stop()), *marks)) as caller:
        assert ask(caller, call) == (True, True)


def test_handlers_that_join_each_other_both_end():
    together = threading.Barrier(2, timeout=PATIENCE)
    with Caller(declare("thread", lambda ctx: (together.wait(), caller.join()))) as caller:
        futures = caller.run("x") + caller.run("x")
    assert [future.result()[1] for future in futures] == [True, True]


@pytest.mark.parametrize("places", [1, 2])
def test_joining_a_run_that_needs_the_joiners_places_raises(places):
    together, refused = threading.Barrier(places + 1, timeout=PATIENCE), []

    class Shop(Runner):
        @thread
        @limit(places)
        def on_x(self, joins):
            if joins:
                together.wait()
                try:
                    self.caller.join()
                except UsageError as error:
                    refused.append(str(error))

    with Caller(Shop) as caller:
        for _ in range(places):
            caller.run("x", joins=True)
        wait_until(lambda: counts(caller)[0] == places)
        caller.run("x", joins=False)
        together.wait()
    assert "@limit" in refused[0]


def test_joining_a_run_that_has_left_its_place_is_no_deadlock():
    reporting, joined = threading.Event(), threading.Event()

    class Shop(Runner):
        @thread
        @limit(1)
        def on_x(self, fails):
            return 1 / 0 if fails else self.caller.join("10ms")

    with Caller(Shop) as caller:
        caller.on_error(lambda error: (reporting.set(), joined.wait(PATIENCE)))
        caller.run("x", fails=True)
        reporting.wait(PATIENCE)
        [future] = caller.run("x", fails=False)
        try:
            assert future.result(PATIENCE) is False
        finally:
            joined.set()


def test_joining_on_every_thread_raises():
    together, errors = threading.Barrier(257, timeout=PATIENCE), []

    class Shop(Runner):
        @thread
        def on_x(self):
            together.wait()
            self.caller.join()

        @thread
        def on_last(self): ...

    with Caller(Shop) as caller:
        caller.on_error(errors.append)
        for _ in range(256):
            caller.run("x")
        caller.run("last")
        together.wait()
    assert "all 256 threads" in str(errors[0])


def test_a_callback_that_exits_does_not_hang_join(monkeypatch):
    go, seen = threading.Event(), []
    monkeypatch.setattr(threading, "excepthook", seen.append)
    with Caller(declare("thread", lambda ctx: go.wait(PATIENCE))) as caller:
        caller.run("x")[0].add_done_callback(lambda future: sys.exit(1))
        go.set()
        assert caller.join(PATIENCE)
    assert [each.exc_type for each in seen] == [SystemExit]


@every_place
@pytest.mark.parametrize("call", ["run", "arun"])
def test_close_leaves_no_thread_and_a_later_call_works(place, call):
    before = set(threading.enumerate())
    caller = Caller(declare(place, lambda ctx: 1 / (ctx.attempt - 1), retry(1, delay=0), timeout(PATIENCE)))
    for _ in range(10):
        with caller:
            assert ask(caller, call) == 1
        assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("place", ["async", "async thread"])
def test_closing_harms_no_run_that_another_thread_starts(place, monkeypatch):
    monkeypatch.setattr("runner.execution.executors.threads._LEAVING_SECONDS", 0)
    caller = Caller(declare(place, lambda ctx: 1 / (ctx.attempt - 1), retry(1, delay="1ms")))
    with ThreadPoolExecutor(1) as pool, caller:
        asking = pool.submit(lambda: [(time.sleep(0.001), ask(caller))[1] for _ in range(50)])
        while not asking.done():
            caller.close()
        assert asking.result() == [1] * 50


def test_a_thread_that_outlives_close_ends_with_its_handler(monkeypatch):
    monkeypatch.setattr("runner.execution.executors.threads.IDLE_SECONDS", 1000)
    before, go = set(threading.enumerate()), threading.Event()
    with Caller(declare("plain", lambda ctx: go.wait(PATIENCE), timeout("10ms"))) as caller:
        with pytest.raises(HandlerTimeout):
            caller.run("x")
        assert caller.join()
    go.set()
    wait_until(lambda: set(threading.enumerate()) <= before)


@every_place
def test_a_caller_that_is_dropped_is_freed(place):
    caller = Caller(declare(place, lambda ctx: 1, timeout(PATIENCE)))
    assert ask(caller) == 1
    gone = weakref.ref(caller)
    del caller
    wait_until(lambda: (gc.collect(), gone() is None)[1])

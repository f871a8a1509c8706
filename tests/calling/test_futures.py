import asyncio
import concurrent.futures
import gc
import sys
import threading
import weakref

import pytest
from support import PATIENCE

from runner import Caller, Runner, thread
from runner.execution.futures import RunFuture


def test_it_has_all_that_this_python_gives_a_future():
    ours, standard = RunFuture(), vars(concurrent.futures.Future())
    assert isinstance(ours._condition, type(standard.pop("_condition")))
    assert {name: getattr(ours, name) for name in standard} == standard


def test_each_state_shows_though_no_one_was_watching():
    running, finished = RunFuture(), RunFuture()
    assert running.begin() and finished.begin()
    finished.succeed(3)
    assert running.running() and not running.cancel()
    assert (finished.result(), finished.done(), finished.exception()) == (3, True, None)


def test_a_cancelled_one_does_not_begin():
    future = RunFuture()
    assert future.cancel() and not future.begin()
    assert concurrent.futures.wait([future], 0).done == {future}


@pytest.mark.parametrize("end", ["succeed", "set_exception", "cancel"])
def test_every_waiter_wakes(end):
    future, seen = RunFuture(), []
    with pytest.raises(TimeoutError):
        future.result(0.001)

    def wait():
        try:
            seen.append(future.result())
        except (KeyError, concurrent.futures.CancelledError) as error:
            seen.append(error)

    waiters = [threading.Thread(target=wait) for _ in range(5)]
    for waiter in waiters:
        waiter.start()
    future.cancel() if end == "cancel" else getattr(future, end)(KeyError())
    for waiter in waiters:
        waiter.join()
    assert len(seen) == 5


def test_it_waits_beside_standard_futures():
    ours, standard = RunFuture(), concurrent.futures.Future()
    threading.Timer(0.001, ours.succeed, [1]).start()
    done, waiting = concurrent.futures.wait([ours, standard], return_when="FIRST_COMPLETED")
    assert (done, waiting) == ({ours}, {standard})


def interrupted(action, at_line, interruption):
    """As if a debugger let another thread in before that line of ours."""
    lines = iter(range(100))

    def trace(frame, event, _):
        if frame.f_code.co_filename != RunFuture.begin.__code__.co_filename:
            return None
        if event == "line" and frame.f_code is action.__code__ and next(lines) == at_line:
            interruption()
        return trace

    def call(*arguments):
        before = sys.gettrace()
        sys.settrace(trace)
        try:
            return action(*arguments)
        finally:
            sys.settrace(before)

    return call


@pytest.mark.parametrize("line", range(3))
def test_a_callback_that_comes_as_it_succeeds_is_called_once(line):
    future, seen = RunFuture(), []
    future.begin()
    interrupted(RunFuture.succeed, line, lambda: future.add_done_callback(seen.append))(future, 7)
    assert (seen, future.result(0)) == ([future], 7)


@pytest.mark.parametrize("line", range(2))
def test_a_cancel_that_comes_as_it_begins_either_wins_or_loses(line):
    future, cancelled = RunFuture(), []
    began = interrupted(RunFuture.begin, line, lambda: cancelled.append(future.cancel()))(future)
    assert cancelled == [not began]


def test_reading_an_error_leaves_no_cycle():
    future = RunFuture()
    future.set_exception(KeyError())
    gone = weakref.ref(future)
    gc.disable()
    try:
        with pytest.raises(KeyError):
            future.result()
        del future
        assert gone() is None
    finally:
        gc.enable()


def test_a_call_gives_futures_that_the_standard_library_can_wait_for():
    class Echo(Runner):
        @thread
        def on_echo(self, value):
            return value

    async def gathered(futures):
        return await asyncio.gather(*map(asyncio.wrap_future, futures))

    with Caller(Echo) as caller:
        futures = [caller.run("echo", value=value)[0] for value in range(2000)]
        completed = concurrent.futures.as_completed(futures[:1000], PATIENCE)
        assert sorted(future.result() for future in completed) == list(range(1000))
        assert asyncio.run(gathered(futures[1000:])) == list(range(1000, 2000))

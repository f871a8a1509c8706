"""The short cuts of direct calls change nothing that a program can see."""

import asyncio
import concurrent.futures as futures
import functools
import threading

import pytest

from runner import Caller, Runner, limit, thread


class Background(Runner):
    def __init__(self):
        self.began, self.go = threading.Event(), threading.Event()

    @thread
    def on_echo(self, value):
        return value

    @thread
    @limit(1)
    def on_hold(self):
        self.began.set()
        assert self.go.wait(10)
        return "held"


def test_a_future_that_is_first_used_after_its_run_has_ended():
    with Caller(Background) as caller:
        (future,) = caller.run("echo", value=7)
        caller.join()
    called = []
    future.add_done_callback(called.append)
    assert called == [future]
    assert (future.done(), future.cancel(), future.exception(), future.result()) == (True, False, None, 7)
    assert futures.wait([future], timeout=0).done == {future}


def test_a_future_that_is_first_used_while_running_or_waiting():
    runner = Background()
    with Caller(runner) as caller:
        (first,) = caller.run("hold")
        assert runner.began.wait(10)
        (second,) = caller.run("hold")
        assert (first.running(), first.cancel(), second.running(), second.cancel()) == (1, 0, 0, 1)
        runner.go.set()
        assert first.result(10) == "held"
    assert second.cancelled()


def test_futures_that_are_awaited_just_as_their_runs_end():
    async def awaited(started):
        return await asyncio.gather(*map(asyncio.wrap_future, started))

    with Caller(Background) as caller:
        for _ in range(10):
            started = [caller.run("echo", value=number)[0] for number in range(200)]
            assert set(futures.as_completed(started[::2], timeout=10)) == set(started[::2])
            assert asyncio.run(awaited(started)) == list(range(200))


def hands_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def looks(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return kwargs.get("user"), function(*args, **kwargs)

    return wrapper


def look_up(*args, **kwargs):
    return kwargs.get("user")


def lets_another_look(function, other=look_up):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return other(*args, **kwargs), function(*args, **kwargs)

    return wrapper


def looks_at_its_locals(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return locals()["kwargs"].get("user"), function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize("looking", [looks, lets_another_look, looks_at_its_locals])
def test_a_decorator_that_looks_at_the_arguments_gets_them_by_name(looking):
    class Shop(Runner):
        @hands_on
        def on_greet(self, user, mark="!"):
            return user + mark

        @looking
        @hands_on
        def on_outer(self, user, mark="!"):
            return user + mark

        @hands_on
        @looking
        def on_inner(self, user, mark="!"):
            return user + mark

    assert Caller(Shop).run("greet", "outer", "inner", user="a") == ["a!", ("a", "a!"), ("a", "a!")]

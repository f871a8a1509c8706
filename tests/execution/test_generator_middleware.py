"""Middleware as a generator of `ctx`, plain or async."""

import asyncio
import os
import threading
from contextvars import ContextVar

import pytest

from runner import Caller, HandlerTimeout, Runner, UsageError, process, resource, timeout

scope = ContextVar("scope", default=None)


def passing(method):
    import functools

    return functools.wraps(method)(lambda *args, **kwargs: method(*args, **kwargs))


class Shop(Runner):
    def on_plain(self):
        return scope.get()

    async def on_coroutine(self):
        return scope.get()

    @timeout(60)
    def on_timed(self):
        return scope.get()

    @timeout(60)
    async def on_timed_coroutine(self):
        return scope.get()

    @passing
    async def on_decorated(self):
        return scope.get()

    @process
    def on_child(self):
        return os.getpid()

    def on_broken(self):
        raise OSError


KINDS = ["plain", "coroutine", "timed", "timed_coroutine", "decorated"]


def plain_form(seen):
    def middleware(ctx):
        token = scope.set(ctx.handler)
        seen.append((yield))
        scope.reset(token)

    return middleware


def async_form(seen):
    async def middleware(ctx):
        token = scope.set(ctx.handler)
        await asyncio.sleep(0)
        seen.append((yield))
        scope.reset(token)

    return middleware


@pytest.mark.parametrize("form", [plain_form, async_form])
@pytest.mark.parametrize("beside", [None, "outside", "inside"])
def test_it_sees_the_result_and_shares_its_variables_with_every_kind(form, beside):
    seen = []
    with Caller(Shop) as caller:
        layers = {None: [], "outside": [lambda ctx, call: call()], "inside": []}[beside] + [form(seen)]
        for layer in layers + [lambda ctx, call: call()] * (beside == "inside"):
            caller.use(layer)
        names = [f"Shop.on_{kind}" for kind in KINDS]
        assert caller.run(*KINDS) == asyncio.run(caller.arun(*KINDS)) == names
    assert (seen, scope.get()) == (names * 2, None)


def test_around_a_child_it_stays_in_the_parent():
    seen = []
    with Caller(Shop) as caller:
        caller.use(plain_form(seen))
        assert caller.run("child") == seen != [os.getpid()]


def test_the_first_is_outermost_whatever_its_form_and_resources_are_innermost():
    order = []

    class Used(Runner):
        @resource(scope="run")
        def db(self):
            yield order.append("db")
            order.append("/db")

        async def on_go(self, db): ...

    def generator(ctx):
        yield order.append("generator")
        order.append("/generator")

    with Caller(Used) as caller:
        for layer in (generator, lambda ctx, call: order.append("call") or call(), generator):
            caller.use(layer)
        caller.run("go")
    assert order == ["generator", "call", "generator", "db", "/db", "/generator", "/generator"]


def test_it_can_replace_a_result_swallow_an_error_or_skip_the_handler():
    def middleware(ctx):
        if ctx.arguments.get("cached"):
            return "cached"
        try:
            return [(yield)]
        except OSError:
            return "rescued"

    with Caller(Shop) as caller:
        caller.use(middleware)
        assert caller.run("plain", "coroutine", "broken") == [[None], [None], "rescued"]
        assert caller.run("broken", cached=True) == ["cached"]


def test_around_coroutines_it_holds_no_thread():
    class Crowd(Runner):
        async def on_wait(self):
            await everyone.wait()

    everyone, seen = asyncio.Barrier(300), []
    with Caller(Crowd, store=":memory:", workers=1, coroutines=300) as caller:
        caller.use(plain_form(seen))
        caller.use(async_form(seen))
        caller.enqueue_many("wait", [{}] * 300)
        assert caller.work(drain=True)["succeeded"] == 300
    assert len(seen) == 600


def test_it_sees_a_coroutines_timeout_as_that():
    class Slow(Runner):
        @timeout(0.2)
        async def on_go(self):
            await asyncio.sleep(60)

    async def middleware(ctx):
        began.set()
        try:
            yield
        except HandlerTimeout:
            saw.set()
            raise

    began, saw = threading.Event(), threading.Event()
    with Caller(Slow) as caller:
        caller.use(middleware)
        for _ in range(10):  # on a busy machine, the time can be up before the task starts
            with pytest.raises(HandlerTimeout):
                caller.run("go")
            if began.is_set():
                break
        assert saw.wait(10)


def test_bad_middleware_is_refused():
    def twice(ctx):
        yield
        yield

    def of_two(ctx, call):
        yield

    caller = Caller(Shop)
    for bad in (of_two, lambda ctx: None, None):
        with pytest.raises(UsageError, match="a generator of"):
            caller.use(bad)
    caller.use(twice)
    with pytest.raises(UsageError, match="The middleware twice yielded twice"):
        caller.run("plain")

import asyncio
import threading
import time
from collections import UserDict

import pytest
from calling_helpers import ask, counts, declare, every_call, every_place
from support import PATIENCE, wait_until

from runner import (
    Caller,
    Context,
    Fail,
    HandlerTimeout,
    MissingArgumentError,
    Runner,
    Stop,
    UsageError,
    limit,
    on,
    retry,
    then,
    thread,
    timeout,
)
from runner.clock import Clock


class Next(Runner):
    def __init__(self):
        self.got = []

    def on_next(self, ctx, partial, **arguments):
        assert isinstance(ctx, Context) and partial is False
        self.got.append(arguments)


@every_place
@every_call
def test_then_passes_arguments_result_and_items(place, call):
    result, following = {"a": "new", "ctx": 1, "partial": 2, 3: 4}, Next()
    with Caller(declare(place, lambda ctx: result, then("next")), following) as caller:
        assert ask(caller, call, a="old", b="kept") is result
    assert following.got == [{"a": "new", "b": "kept", "result": result}]


@every_place
@every_call
def test_stop_ends_a_chain_quietly(place, call):
    def body(ctx):
        raise Stop

    following = Next()
    with Caller(declare(place, body, then("next"), retry(3)), following) as caller:
        assert ask(caller, call) is None
    assert not following.got and counts(caller) == (0, 1, 0)


@every_place
@every_call
def test_a_chains_error_comes_once_under_the_step_that_failed(place, call):
    class Broken(Runner):
        def on_next(self, absent): ...

    errors = []
    with Caller(declare(place, lambda ctx: 1, then("next")), Broken) as caller:
        caller.on_error(errors.append)
        try:
            ask(caller, call)
        except MissingArgumentError as error:
            errors.append(error)
    assert [error.__notes__ for error in errors] == [["in handler Broken.on_next"]]
    assert (counts(caller), counts(caller, "Broken.on_next")) == ((0, 1, 0), (0, 1, 1))


@every_place
def test_a_result_that_cannot_be_read_fails_the_run(place):
    class Unreadable(UserDict):
        def items(self):
            raise OSError

    with Caller(declare(place, lambda ctx: Unreadable(), then("next")), Next) as caller:
        caller.on_error(lambda error: None)
        with pytest.raises(OSError):
            ask(caller)
    assert counts(caller) == (0, 1, 1)


def test_thread_targets_run_side_by_side():
    together = threading.Barrier(2, timeout=PATIENCE)

    class Side(Runner):
        @thread
        def on_next(self):
            together.wait()

    with Caller(declare("plain", lambda ctx: 1, then("next")), Side, Side) as caller:
        caller.run("x")
    assert counts(caller, "Side#2.on_next") == (0, 1, 0)


@pytest.mark.parametrize("call", ["run", "arun"])
def test_a_long_chain_needs_no_deep_stack(call):
    steps = {f"on_{n}": then(str(n + 1))(lambda self, result: result + 1) for n in range(1500)}
    steps["on_1500"] = then("next")(lambda self, result: result)
    following = Next()
    with Caller(
        declare("plain", lambda ctx: 0, then("0")), type("Long", (Runner,), steps), following
    ) as caller:
        ask(caller, call)
    assert following.got == [{"result": 1500}]


@every_call
def test_an_unknown_target_or_a_cycle_is_refused_before_anything_runs(call):
    class Back(Runner):
        @then("y")
        def on_next(self): ...

    with Caller(declare("plain", lambda ctx: 1, then("next"), on("y"))) as caller:
        with pytest.raises(UsageError, match=r"Shop\.on_x, @then: unknown tag 'next'"):
            ask(caller, call)
        assert ask(caller.add(Next), call) == 1
        with pytest.raises(UsageError, match=r"Shop\.on_x -> Back\.on_next -> Shop\.on_x"):
            ask(caller.add(Back), call)
    assert counts(caller) == (0, 1, 0)


@every_place
@every_call
@pytest.mark.parametrize(("kind", "attempts"), [(OSError, 3), (KeyError, 1), (Fail, 1)])
def test_retry_makes_only_the_attempts_that_it_may(place, call, kind, attempts):
    seen = []

    def body(ctx):
        seen.append((ctx.attempt, ctx.run_id))
        raise kind

    with Caller(declare(place, body, retry(2, delay=0, on=(OSError, Fail)))) as caller:
        caller.on_error(lambda error: None)
        with pytest.raises(kind):
            ask(caller, call)
    assert seen == [(number + 1, seen[0][1]) for number in range(attempts)]
    assert counts(caller) == (0, 1, 1)


def test_retry_backs_off_with_jitter_up_to_the_greatest_delay():
    waits = []

    class Hurried(Clock):
        def wait(self, event, seconds):
            waits.append(seconds)

    shop = declare("plain", lambda ctx: 1 / 0, retry(5, delay=10, backoff=3, max_delay="2m"))
    with pytest.raises(ZeroDivisionError):
        Caller(shop, clock=Hurried()).run("x")
    assert 10 < waits[0] <= 12.5 and 30 < waits[1] <= 37.5 and 90 < waits[2] <= 112.5
    assert len(set(waits[3:])) == 2 and all(96 <= wait <= 120 for wait in waits[3:])


@every_call
@pytest.mark.parametrize("background", [False, True])
def test_timeout_cancels_a_coroutine(call, background):
    class Shop(Runner):
        @thread(background)
        @timeout("20ms")
        async def on_x(self):
            await asyncio.sleep(1000)

    with Caller(Shop) as caller:
        caller.on_error(lambda error: None)
        with pytest.raises(TimeoutError, match=r"Shop\.on_x.*20 ms") as caught:
            ask(caller, call)
        assert isinstance(caught.value, HandlerTimeout)
        wait_until(lambda: counts(caller) == (0, 1, 1))


@every_call
@pytest.mark.parametrize("place", ["plain", "thread"])
def test_a_thread_past_its_timeout_is_told_and_counts_as_running(place, call):
    go, told = threading.Event(), []
    body = lambda ctx: (go.wait(PATIENCE), told.append(ctx.cancelled))  # noqa: E731
    with Caller(declare(place, body, timeout("20ms"))) as caller:
        caller.on_error(lambda error: None)
        with pytest.raises(HandlerTimeout):
            ask(caller, call)
        assert counts(caller) == (1, 1, 1)
        go.set()
        wait_until(lambda: counts(caller) == (0, 1, 1))
    assert told == [True]


@pytest.mark.parametrize("place", ["plain", "thread"])
def test_no_retry_starts_beside_a_thread_that_timed_out(place):
    events = []

    def body(ctx):
        events.append("in")
        ctx.sleep(1000)
        time.sleep(0.03)
        events.append("out")

    with Caller(declare(place, body, timeout("10ms"), retry(1, delay=0))) as caller:
        caller.on_error(lambda error: None)
        with pytest.raises(HandlerTimeout):
            ask(caller)
        wait_until(lambda: len(events) == 4)
    assert events == ["in", "out", "in", "out"]


def test_waiting_at_a_limit_drops_nothing_and_holds_up_nobody_else():
    go = threading.Event()
    with Caller(declare("thread", lambda ctx: go.wait(PATIENCE), limit(2)), Next) as caller:
        for _ in range(600):
            caller.run("x")
        wait_until(lambda: counts(caller)[0] == 2)
        caller.add(declare("thread", lambda ctx: "free"), name="Other")
        assert caller.run_handler("Other.on_x").result(PATIENCE) == "free"
        assert counts(caller) == (2, 0, 0)
        go.set()
    assert counts(caller) == (0, 600, 0)


@every_place
@pytest.mark.parametrize("call", ["run", "arun"])
def test_a_rate_spaces_the_starts(place, call):
    with Caller(declare(place, lambda ctx: time.monotonic(), limit(rate="2/50ms"))) as caller:
        before = time.monotonic()
        starts = [ask(caller, call) for _ in range(5)]
    assert starts[2] - before >= 0.05 and starts[4] - before >= 0.1


@pytest.mark.parametrize("marks", [(), (timeout(PATIENCE),)], ids=["untimed", "timed"])
def test_a_handler_that_would_wait_for_its_own_limit_raises(marks):
    with Caller(declare("plain", lambda ctx: caller.run("x"), limit(2), *marks)) as caller:
        for _ in range(2):
            with pytest.raises(UsageError, match="wait for itself"):
                caller.run("x")

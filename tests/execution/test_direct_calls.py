import contextvars
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from calling_helpers import ask, counts, declare, every_call, every_place
from support import PATIENCE, wait_until

from runner import Caller, Runner, RunnerError, named, on, priority, retry, thread

request = contextvars.ContextVar("request", default=None)


class Shop(Runner):
    def on_x(self, name="world"):
        return name

    @named("private")
    def untagged(self, name):
        return name, threading.current_thread()


def test_selecting():
    caller = Caller(Shop)
    assert caller.run("unknown") == caller.run("Shop.private", name=1) == caller.run("") == []
    assert caller.run_handler("Shop.private", name=1) == (1, threading.current_thread())
    assert caller.run_where(lambda handler: handler.tags) == ["world"]
    assert caller.run_where(lambda handler: False) == []


@pytest.mark.parametrize(
    ("misuse", "says"),
    [
        (lambda caller: caller.run(), "needs a tag"),
        (lambda caller: caller.run(None), "expected text"),
        (lambda caller: caller.run(["x"]), "separate arguments"),
        (lambda caller: caller.run_handler("Shop.privat"), r"Did you mean 'Shop\.private'"),
        (lambda caller: caller.run_handler(["x"]), "expected text"),
        (lambda caller: caller.run_where("x"), "a function"),
        (lambda caller: caller.join("soon"), "duration"),
        (lambda caller: caller.use(3), "middleware"),
        (lambda caller: caller.use(lambda call: call()), "middleware"),
        (lambda caller: caller.use(caller.arun), "plain function"),
        (lambda caller: caller.on_error(lambda: None), "function of the error"),
        (lambda caller: caller.on_error(lambda ctx: None), "function of the error"),
        (lambda caller: caller.on_error(lambda error, other: None), "function of the error"),
    ],
)
def test_misuse_is_named(misuse, says):
    with pytest.raises(RunnerError, match=says):
        misuse(Caller(Shop))


def test_a_runner_added_later_is_selected_and_counts_carry_on():
    caller = Caller(Shop)
    assert caller.run("x") == ["world"]
    assert caller.add(Shop).run("x", name=1) == [1, 1]
    caller.use(lambda ctx, call: [call()])
    assert caller.run("x", name=1) == [[1], [1]]
    assert (counts(caller), counts(caller, "Shop#2.on_x")) == ((0, 3, 0), (0, 2, 0))


def test_more_selections_than_are_kept_still_run_and_count():
    class Many(Runner):
        def on_x(self): ...

    caller = Caller(*[Many] * 14)
    for chosen in itertools.combinations(caller.handlers, 5):
        assert caller.run_where(chosen.__contains__) == [None] * 5
    assert {status.executed for status in caller.status().values()} == {715}


@every_place
@every_call
def test_context_variables_go_along(place, call):
    with Caller(declare(place, lambda ctx: request.get())) as caller:
        for value in ("first", "second"):
            variables = contextvars.copy_context()
            variables.run(request.set, value)
            assert variables.run(ask, caller, call) == value
        assert ask(caller, call) is None


@every_place
@every_call
def test_middleware_wraps_every_attempt_first_added_outermost(place, call):
    seen = []

    def body(ctx):
        seen.append(request.get())
        return 1 / (ctx.attempt - 1)

    def outer(ctx, call):
        token = request.set(f"attempt {ctx.attempt}")
        try:
            return "outer", call()
        finally:
            request.reset(token)

    with Caller(declare(place, body, retry(1, delay=0))) as caller:
        assert caller.use(outer) is outer
        caller.use(lambda ctx, call: ("inner", call()))
        assert ask(caller, call) == ("outer", ("inner", 1))
    assert seen == ["attempt 1", "attempt 2"]


def test_status_shows_a_run_under_way_and_the_last_error():
    class Watched(Runner):
        @priority(1)
        def on_x(self): ...

        @on("x")
        def look(self):
            raise ValueError(counts(self.caller, "Watched.on_x"), self.caller.status()["Watched.look"])

        @on("x")
        def never(self): ...

    caller = Caller(Watched)
    with pytest.raises(ValueError) as caught:
        caller.run("x")
    earlier, own = caught.value.args
    assert (earlier, own.running, own["executed"], own.next_at) == ((0, 1, 0), 1, 0, None)
    assert own.busy > 0
    after = caller.status()["Watched.look"]
    assert (after.running, after.executed, after.failed, after.busy) == (0, 1, 1, 0)
    assert after.last_error.startswith("ValueError")
    assert counts(caller, "Watched.never") == (0, 0, 0)


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("eager_switching")
def test_counts_are_exact_and_never_go_back_under_threads():
    class Busy(Runner):
        def on_x(self, n):
            return 1 / (n % 2)

        @on("x")
        def inline(self): ...

        @on("x")
        @thread
        def background(self): ...

    def hammer():
        for n in range(2000):
            try:
                caller.run("x", n=n)
            except ZeroDivisionError:
                continue

    with Caller(Busy) as caller, ThreadPoolExecutor(4) as pool:
        hammers = [pool.submit(hammer) for _ in range(4)]
        before = [0, 0, 0]
        while not all(each.done() for each in hammers):
            now = [status.executed for status in caller.status().values()]
            assert all(new >= old for new, old in zip(now, before, strict=True))
            before = now
    assert [counts(caller, name) for name in caller.status()] == [(0, 8000, 4000), (0, 4000, 0), (0, 4000, 0)]


def test_threads_grow_to_the_cap_and_then_runs_wait_by_priority():
    door, order = threading.Semaphore(0), []

    class Crowd(Runner):
        @thread
        def on_hold(self):
            door.acquire(timeout=PATIENCE)

        @thread
        def on_low(self):
            order.append("low")

        @thread
        @priority(1)
        def on_high(self):
            order.append("high")

    with Caller(Crowd) as caller:
        for _ in range(256):
            caller.run("hold")
        wait_until(lambda: counts(caller, "Crowd.on_hold")[0] == 256)
        [low], [cancelled], _ = caller.run("low"), caller.run("low"), caller.run("high")
        assert cancelled.cancel() and not order
        door.release()
        low.result(PATIENCE)
        door.release(255)
    assert order == ["high", "low"]


def test_a_plain_run_loads_nothing_heavy(script):
    program = script("""
        import sys
        from runner import Caller, Runner, on, priority

        class Shop(Runner):
            @on("x")
            @priority(1)
            def greet(self, name): return name

        with Caller(Shop) as caller:
            assert caller.run("x", name=1) == [1]
        heavy = "click watchdog asyncio sqlite3 dateutil logging rich msgspec psycopg multiprocessing"
        print([name for name in heavy.split() if name in sys.modules])
    """)
    assert (program.wait(), program.out) == (0, "[]\n")

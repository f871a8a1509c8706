"""`@resource`: opened on first need, given by name, closed in reverse order."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from runner import (
    Caller,
    Context,
    HandlerTimeout,
    PeriodicCaller,
    Runner,
    Stop,
    UsageError,
    first_run,
    injected,
    on_failure,
    periodic,
    populate,
    process,
    resource,
    retry,
    thread,
    timeout,
)


class Noting(Runner):
    def __init__(self):
        self.seen = []

    @contextmanager
    def noted(self, name):
        self.seen.append(f"open {name}")
        try:
            yield name
        except BaseException as error:
            self.seen.append(f"{name} saw {type(error).__name__}")
            raise
        self.seen.append(f"close {name}")

    @resource
    def pool(self):
        with self.noted("pool") as value:
            yield value

    @resource
    async def http(self, pool):
        with self.noted("http"):
            yield asyncio.get_running_loop()
            await asyncio.sleep(0)

    @resource
    def api(self, http):
        with self.noted("api") as value:
            yield value

    @resource(scope="run")
    def session(self, pool, ctx):
        with self.noted(f"session {ctx.attempt}") as value:
            yield value


def test_resources_open_on_first_need_and_close_in_reverse_order():
    class Shop(Noting):
        def on_idle(self): ...

        async def on_ship(self, order, api, http):
            return order, api, http is asyncio.get_running_loop()

    shop = Shop()
    with Caller(shop) as caller:
        caller.run("idle")
        assert shop.seen == []
        assert caller.run("ship", order=1) + caller.run("ship", order=2) == [
            (1, "api", True),
            (2, "api", True),
        ]
    assert shop.seen == ["open pool", "open http", "open api", "close api", "close http", "close pool"]
    with caller:
        caller.run("ship", order=3)
    assert shop.seen[6:] == shop.seen[:6]


def test_each_event_loop_gets_its_own_async_resources_and_closes_them_as_it_ends():
    class Shop(Noting):
        async def on_ship(self, api, http):
            return http is asyncio.get_running_loop()

    shop = Shop()
    with Caller(shop) as caller:
        assert asyncio.run(caller.arun("ship")) == asyncio.run(caller.arun("ship")) == [True]
        assert shop.seen == ["open pool", *["open http", "open api", "close api", "close http"] * 2]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("mark", [lambda method: method, timeout(60)])
def test_a_run_resource_sees_each_attempt_and_stop_is_a_success(is_async, mark):
    def plain(self, session):
        raise OSError if session == "session 1" else Stop

    async def coroutine(self, session):
        plain(self, session)

    class Shop(Noting):
        on_ship = mark(retry(1, delay=0)(coroutine if is_async else plain))

    shop = Shop()
    with Caller(shop) as caller:
        assert caller.run("ship") == [None]
    assert shop.seen[1:-1] == ["open session 1", "session 1 saw OSError", "open session 2", "close session 2"]


def test_a_run_resource_sees_a_timeout_as_a_failure():
    class Shop(Noting):
        @timeout(0.2)
        def on_plain(self, session, ctx):
            ctx.sleep(60)

        @timeout(0.2)
        async def on_coroutine(self, session):
            await asyncio.sleep(60)

        @resource(scope="run")
        def session(self):
            try:
                yield
            except HandlerTimeout:
                saw.release()

    saw = threading.Semaphore(0)
    with Caller(Shop) as caller:
        for tag in ("plain", "coroutine"):
            with pytest.raises(HandlerTimeout):
                caller.run(tag)
            assert saw.acquire(timeout=10)


def test_a_resource_can_fail_an_attempt_but_not_rescue_one():
    class Shop(Runner):
        @resource(scope="run")
        def session(self):
            try:
                yield
            except StopIteration:
                return
            raise OSError("commit")

        def on_ship(self, session, error=None):
            if error:
                raise error

    with pytest.raises(OSError, match="commit"):
        Caller(Shop).run("ship")
    with pytest.raises(StopIteration):
        Caller(Shop).run("ship", error=StopIteration())


@pytest.mark.parametrize("tag", ["plain", "coroutine"])
def test_one_that_fails_to_open_fails_the_attempt_and_is_tried_again(tag):
    def connect(tries=iter([0, 1])):  # noqa: B008
        return 1 / next(tries)

    class Shop(Runner):
        @resource
        def db(self):
            return connect()

        @resource
        async def http(self):
            yield connect()

        def on_plain(self, db):
            return db

        async def on_coroutine(self, http):
            return http

    with Caller(Shop) as caller:
        with pytest.raises(ZeroDivisionError) as raised:
            caller.run(tag)
        assert raised.value.__notes__[0].startswith("while opening the resource Shop.")
        assert caller.run(tag) == caller.run(tag) == [1]


def test_many_runs_at_once_open_it_once():
    class Shop(Noting):
        @thread
        def on_ship(self, pool): ...

        @thread
        async def on_send(self, api): ...

    shop = Shop()
    with Caller(shop) as caller:
        for _ in range(50):
            caller.run("ship", "send")
    assert len(shop.seen) == 6


def test_an_error_in_closing_is_logged_and_the_rest_are_closed(caplog):
    class Shop(Noting):
        @resource
        async def api(self, http):
            yield
            raise OSError("gone")

        async def on_ship(self, api): ...

    shop = Shop()
    with Caller(shop) as caller:
        caller.run("ship")
    assert shop.seen[-2:] == ["close http", "close pool"]
    assert "The resource Shop.api could not be closed" in caplog.text


def test_closing_waits_for_a_call_that_is_using_it():
    inside, go = threading.Event(), threading.Event()

    class Shop(Noting):
        def on_ship(self, pool):
            inside.set()
            go.wait(10)
            self.seen.append("used")

    shop = Shop()
    caller = Caller(shop)
    user = threading.Thread(target=caller.run, args=("ship",))
    user.start()
    assert inside.wait(10)
    caller.close()
    go.set()
    user.join()
    assert shop.seen == ["open pool", "used", "close pool"]


def test_a_runners_own_comes_first_and_an_argument_never_replaces_it():
    class Own(Runner):
        @resource
        def pool(self):
            yield "own"

        def on_ship(self, pool, **rest):
            return pool

    class Guest(Runner):
        def on_visit(self, pool=None):
            return pool

    caller = Caller(Guest)
    assert caller.run("visit", pool="argument") == ["argument"]
    assert caller.add(Noting).run("visit", pool="argument") == ["pool"]
    assert Caller(Noting, Own).run("ship", pool="argument") == ["own"]
    with pytest.raises(UsageError, match=r"Guest.on_visit .* both Noting.pool and Own.pool"):
        Caller(Noting, Own, Guest).run("visit")


def test_jobs_and_sources_get_resources_which_are_no_arguments():
    class Shop(Noting):
        @first_run
        def start(self, pool):
            self.caller.enqueue("ship", order=7)

        def on_ship(self, order, session):
            self.seen.append(order)
            self.caller.stop()

    shop = Shop()
    with PeriodicCaller(shop, store=":memory:") as caller:
        with pytest.raises(UsageError, match="session"):
            caller.enqueue("ship", order=1, session="mine")
        caller.run()
        assert shop.seen == ["open pool", "open session 1", 7, "close session 1", "close pool"]


def test_a_simulation_has_resources():
    from runner.testing import simulate

    class Shop(Noting):
        @periodic("1h")
        async def poll(self, api): ...

    shop = Shop()
    simulate(shop, start="2030-01-01", until="3h")
    assert shop.seen == ["open pool", "open http", "open api", "close api", "close http", "close pool"]


def test_an_async_generator_of_items_uses_an_async_resource():
    class Shop(Noting):
        @populate("item")
        async def fetch(self, http):
            yield http is asyncio.get_running_loop()

        def on_item(self, item):
            self.seen.append(item)
            self.caller.stop()

    shop = Shop()
    PeriodicCaller(shop).run()
    assert shop.seen[2] is True


class Unknown(Runner):
    @resource
    def db(self, setings): ...
    @resource
    def settings(self): ...
    def on_go(self): ...


class Missing(Runner):
    def on_go(self, db=injected, ctx=injected): ...


class Cycle(Runner):
    @resource
    def a(self, b): ...
    @resource
    def b(self, a): ...
    def on_go(self): ...


class Shorter(Noting):
    @resource
    def cache(self, session): ...
    def on_go(self): ...


class Plain(Noting):
    def on_go(self, api): ...


class Yielding(Noting):
    def on_go(self, session):
        yield


class Marked(Runner):
    @retry(1)
    @resource
    def db(self): ...


class Managed(Runner):
    @resource
    @contextmanager
    def db(self):
        yield


@pytest.mark.parametrize(
    ("runner", "message"),
    [
        (Unknown, "Unknown.db: unknown resource 'setings'. Did you mean 'settings'"),
        (Missing, "Missing.on_go: unknown resource 'db'"),
        (Cycle, "cycle: Cycle.a -> Cycle.b -> Cycle.a"),
        (Shorter, "Shorter.cache outlives Shorter.session"),
        (Plain, "Plain.on_go is a plain method, and cannot use the async resource Plain.http"),
        (Yielding, "Yielding.on_go yields, so its body would outlive Yielding.session"),
        (Marked, "Marked.db is a @resource"),
        (Managed, "Managed.db needs no @contextmanager"),
    ],
)
def test_faults_are_refused_at_start_up_by_name(runner, message):
    with pytest.raises(UsageError, match=message):
        PeriodicCaller(runner).start()
    with pytest.raises(UsageError, match=message):
        Caller(runner, store=":memory:").work(drain=True)


def test_a_faulty_alert_is_refused_before_anything_can_fail():
    class Shop(Noting):
        def on_go(self): ...

        @on_failure
        def alert(self, http): ...

    with pytest.raises(UsageError, match=r"Shop\.alert is a plain method"):
        Caller(Shop).run("go")


class Provider(Runner):
    def __init__(self, file):
        self.file = file

    def note(self, text):
        with open(self.file, "a") as stream:
            stream.write(f"{text}\n")

    @resource
    def pid(self):
        self.note("open pid")
        yield os.getpid()
        self.note("close pid")

    @resource
    async def loop(self, pid):
        yield asyncio.get_running_loop()
        self.note("close loop")


class Crunch(Runner):
    @process
    def on_plain(self, pid):
        return pid, Context.current().handler

    @process
    async def on_coroutine(self, loop):
        return loop is asyncio.get_running_loop()


def test_a_child_opens_and_closes_its_own(tmp_path):
    with Caller(Crunch, Provider(tmp_path / "notes")) as caller:
        pid, handler = caller.run("plain")[0]
        assert (pid != os.getpid(), handler) == (True, "Crunch.on_plain")
        assert caller.run("coroutine") == caller.run("coroutine") == [True]
    assert (tmp_path / "notes").read_text().splitlines() == ["open pid", "close loop", "close pid"]


def test_they_work_on_an_executor_of_the_users(tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        with Caller(Crunch, Provider(tmp_path / "notes"), executor=executor) as caller:
            assert caller.run("plain")[0][0] == executor.submit(os.getpid).result()
            assert caller.run("coroutine") == [True]
        with pytest.raises(UsageError, match=r"executor: expected a concurrent\.futures\.Executor"):
            Caller(executor="dask")
    assert (tmp_path / "notes").read_text().splitlines() == ["open pid", "close loop", "close pid"]


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 15); time.sleep(30)"])
def test_they_are_closed_at_exit_and_at_sigterm(tmp_path, ending):
    script = f"""
import os, time
from runner import Caller, Runner
from test_resources import Provider
class Shop(Runner):
    async def on_go(self, loop): ...
caller = Caller(Shop, Provider({str(tmp_path / "notes")!r}))
caller.run("go")
{ending}
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, timeout=20, check=False)
    assert done.returncode == (0 if ending == "pass" else -signal.SIGTERM)
    assert (tmp_path / "notes").read_text().splitlines() == ["open pid", "close loop", "close pid"]

"""An error in one handler, source or store call is heard of, and stops nothing else."""

import asyncio
import signal
import threading
from contextlib import suppress
from importlib.util import find_spec

import pytest
from app_support import app_fixture, both_stores, terminate  # noqa: F401
from store_faults import MESSAGE, refusing_writes
from support import PATIENCE, wait_until

from runner import PeriodicCaller, Runner, periodic, repeat


@both_stores
@pytest.mark.parametrize("tables", ["slot", "job", ""], ids=["slots", "jobs", "every table"])
def test_a_store_error_is_logged_and_the_daemon_recovers_or_exits(app, tables):
    app.save("""
        class Shop(Runner):
            @periodic(0.05)
            def tick(self):
                note("tick")

            def on_ship(self):
                if not is_set("go"):
                    raise Later(0.1)
                note("shipped")
    """)
    daemon = app.spawn("periodic")
    app.expect("tick")
    app.caller().enqueue("ship")
    with refusing_writes(app.store, tables):
        wait_until(lambda: MESSAGE in daemon.err, "the error to be logged")
    app.set("go")
    ticks = len(app.notes("tick"))

    def has_recovered():
        return len(app.notes("tick")) > ticks + 2 and app.notes("shipped")

    wait_until(lambda: has_recovered() or daemon.process.poll(), "it to recover or exit non-zero")


class Faulty(Runner):
    def __init__(self):
        self.ticks = 0

    @repeat(1)
    def broken(self):
        raise OSError("the disk is away")

    @periodic(0.02)
    def tick(self):
        self.ticks += 1


@pytest.mark.parametrize("how", ["start", "serve"])
def test_in_the_background_an_error_with_no_callback_is_logged_and_the_rest_go_on(how, caplog):
    shop = Faulty()
    caller = PeriodicCaller(shop, graceful=False)

    def goes_on():
        wait_until(lambda: "the disk is away" in caplog.text, "the error to be logged")
        ticks = shop.ticks
        wait_until(lambda: shop.ticks > ticks + 2, "later slots")

    async def serve():
        serving = asyncio.create_task(caller.serve())
        await asyncio.to_thread(goes_on)
        assert not serving.done()
        await asyncio.to_thread(caller.stop)
        await serving

    # Closing raises the first error that no callback took.
    with suppress(OSError), caller:
        if how == "start":
            caller.start()
            goes_on()
        else:
            asyncio.run(serve())
    assert shop.ticks > 2
    assert "Traceback" in caplog.text


def test_in_the_foreground_it_is_raised():
    with PeriodicCaller(Faulty, graceful=False) as caller, pytest.raises(OSError, match="disk is away"):
        caller.run()


LIBRARY = """
    from runner import PeriodicCaller, load_dir

    PeriodicCaller(*load_dir("runners")).run()
"""


@pytest.mark.parametrize("through", ["command", "library"])
def test_tracebacks_are_logged_after_a_handler_has_configured_logging(app, script, through):
    app.save("""
        import logging.config

        class Shop(Runner):
            @first_run
            def set_up(self, ctx):
                ctx.log.warning("setting up")
                logging.config.dictConfig({"version": 1})

            @repeat(1)
            @thread
            def broken(self):
                note("raising")
                raise OSError("the disk " + "is away")
    """)
    daemon = app.spawn("periodic") if through == "command" else script(LIBRARY)
    app.expect("raising")
    wait_until(lambda: "the disk is away" in daemon.err, "the error to be logged")
    assert "Traceback" in daemon.err


def test_a_source_that_raises_as_it_is_closed_leaves_nothing_else_open(app, monkeypatch, caplog):
    from watchdog.observers.api import BaseObserver

    def stop(observer, really_stop=BaseObserver.stop):
        really_stop(observer)
        raise RuntimeError("cannot close")

    app.save(
        """
        class Shop(Runner):
            @source
            def load(self):
                note("loaded")

            @periodic("1000d")
            def flush(self, partial):
                note("flushed")
        """,
        source="watch",
    )
    caller = app.fire()
    app.expect("loaded")
    with monkeypatch.context() as patch:
        patch.setattr(BaseObserver, "stop", stop)
        assert caller.stop(PATIENCE)
    assert app.notes() == ["loaded", "flushed"]
    assert "cannot close" in caplog.text + str(app.errors)
    assert app.json("status")["processes"] == []


needs_gevent = pytest.mark.skipif(not find_spec("gevent"), reason="gevent is not installed")


@needs_gevent
def test_under_gevent_a_daemon_with_a_watch_stops(app, script):
    app.save(
        """
        class Shop(Runner):
            @source
            def load(self):
                note("loaded")

            def on_ship(self):
                return "shipped"
        """,
        source="watch",
    )
    program = script("""
        from gevent import monkey; monkey.patch_all()
        import os, time
        from runner import PeriodicCaller, load_dir

        with PeriodicCaller(*load_dir("runners"), store="state.db").start() as caller:
            print(caller.enqueue("ship")[0].wait(20))
            while not os.path.exists("notes.txt"):
                time.sleep(0.01)
            print(caller.stop(20))
    """)
    assert program.wait() == 0, program.err
    assert program.out.split() == ["shipped", "True"]


@needs_gevent
def test_under_gevent_a_coroutine_handler_works_or_its_error_names_gevent(script):
    program = script("""
        from gevent import monkey; monkey.patch_all()
        import asyncio
        from runner import Caller, Runner

        class Shop(Runner):
            async def on_fetch(self):
                await asyncio.sleep(0.001)
                return "fetched"

        with Caller(Shop) as first, Caller(Shop) as second:
            for caller in (first, first, second):
                try:
                    print(*caller.run("fetch"))
                except Exception as error:
                    print(repr(error))
    """)
    assert program.wait() == 0, program.err
    lines = program.out.splitlines()
    assert len(lines) == 3
    assert [line for line in lines if line != "fetched" and "gevent" not in line] == []


def test_stop_waits_when_a_function_that_is_also_a_signal_handler_is_called_normally():
    started, ended = threading.Event(), threading.Event()

    class Shop(Runner):
        @repeat(1)
        def export(self, ctx):
            started.set()
            ctx.sleep(PATIENCE)
            ended.wait(0.1)  # long enough for a `stop` that does not wait to return first
            ended.set()

    def shut_down(number=None, frame=None):
        return caller.stop()

    before = signal.signal(signal.SIGUSR1, shut_down)
    try:
        with PeriodicCaller(Shop, graceful=False) as caller:
            caller.on_error(lambda error: None)
            caller.start()
            assert started.wait(PATIENCE)
            assert shut_down()
            assert ended.is_set()
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("state", ["idle", "busy"])
def test_stop_in_a_real_signal_handler_ends_run(script, state):
    program = script(
        """
        import signal, sys
        from runner import PeriodicCaller, Runner, Stop, periodic, repeat

        class Shop(Runner):
            @periodic("1000d")
            def rare(self): ...

            @repeat(1)
            def export(self, ctx):
                print("ready")
                ctx.sleep(600 if sys.argv[1] == "busy" else 0)
                raise Stop

        caller = PeriodicCaller(Shop)
        signal.signal(signal.SIGTERM, lambda *_: caller.stop())
        caller.run()
        print("returned")
        """,
        state,
    )
    program.expect("ready")
    assert terminate(program) == 0
    assert "returned" in program.out

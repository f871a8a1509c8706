"""Middleware runs on the handler's own thread, so what it keeps there reaches the handler."""

import os
import sqlite3
import threading
from contextlib import closing, suppress

import pytest
from app_support import SOURCES, app_fixture  # noqa: F401
from support import PATIENCE, wait_until

from runner import HandlerTimeout, Runner, repeat, thread, timeout

WHERE = """
    class Shop(Runner):
        @source
        @place
        def work(self):
            note("handler", os.getpid(), threading.get_ident())
"""


def whereabouts(app):
    """The process and thread of the middleware, and of the handler."""
    seen, caller = [], app.caller()

    @caller.use
    def record(ctx, call):
        if ctx.handler == "Shop.work":
            seen.append([str(os.getpid()), str(threading.get_ident())])
        return call()

    app.fire(caller)
    handler = app.expect("handler")[0].split()[1:]
    return seen[0], handler


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("place", ["plain", "thread", "timeout"])
def test_it_shares_the_handlers_thread(app, place, source):
    app.save(WHERE, place, source)
    middleware, handler = whereabouts(app)
    assert middleware == handler


def test_around_a_process_it_stays_in_the_parent(app):
    app.save(WHERE, "process")
    middleware, handler = whereabouts(app)
    assert middleware[0] == str(os.getpid()) != handler[0]


@pytest.mark.parametrize("how", ["call", "thread", "loop", "job"])
@pytest.mark.parametrize(("ending", "kept"), [("returns", 1), ("raises", 0), ("times out", 0)])
def test_its_transaction_covers_a_handler_with_a_timeout(app, how, ending, kept):
    local, ended = threading.local(), set()

    def connection():
        """As Django has it: one for each thread, which commits at once unless a transaction is open."""
        if not hasattr(local, "connection"):
            local.connection = sqlite3.connect(app.folder / "shop.db", isolation_level=None)
        return local.connection

    class Shop(Runner):
        @timeout(0.2 if ending == "times out" else "10m")
        @thread(how == "thread")
        def on_order(self, ctx):
            try:
                connection().execute("INSERT INTO orders VALUES (1)")
                if ending == "raises":
                    raise OSError
                if ending == "times out":
                    ctx.sleep(PATIENCE)  # then it returns, too late
            finally:
                ended.add("handler")

    if how == "loop":
        repeat(1)(Shop.on_order)
    caller = app.caller(Shop, max_attempts=1)

    @caller.use
    def atomic(ctx, call):
        try:
            with connection():
                connection().execute("BEGIN")
                return call()
        finally:
            vars(local).pop("connection").close()
            ended.add("middleware")

    with closing(sqlite3.connect(app.folder / "shop.db")) as database:
        database.execute("CREATE TABLE orders (id)")
        if how in ("call", "thread"):
            with suppress(OSError, HandlerTimeout):
                caller.run("order")
        else:
            caller.start()
        if how == "job":
            caller.enqueue("order")
        wait_until(lambda: len(ended) == 2, "the handler and its middleware to end")
        assert database.execute("SELECT count(*) FROM orders").fetchone() == (kept,)

"""`status()` counts a run the same way wherever it ran, and loses no count."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest
from app_support import app_fixture, sources_and_places  # noqa: F401
from support import PATIENCE, wait_until

from runner import Caller, Runner, limit, on, periodic, retry, thread, timeout
from runner.testing import simulate

FLAKY = """
    class Shop(Runner):
        @source
        @place
        @retry(2, delay=0)
        async def fetch(self, ctx):
            if ctx.attempt <= {failures}:
                raise OSError

        @on_failure
        def alert(self): ...
"""


def counts(caller, name="Shop.fetch"):
    status = caller.status()[name]
    return status.executed, status.failed


@pytest.mark.parametrize(("failures", "expected"), [(2, (1, 0)), (3, (1, 1))])
@sources_and_places(every_place_under=["job"], without=["slot"])
def test_a_run_that_was_retried_counts_once(app, source, place, failures, expected):
    app.save(FLAKY.format(failures=failures), place, source)
    caller = app.fire()
    wait_until(lambda: counts(caller)[0] and not any(map(caller.jobs.counts().get, ("queued", "running"))))
    assert caller.stop(PATIENCE)
    assert counts(caller) == expected


def test_a_call_that_was_retried_counts_once(app):
    app.save(FLAKY.format(failures=2))
    caller = app.caller()
    caller.run("work")
    assert counts(caller) == (1, 0)


def test_retries_at_the_longest_delay_are_still_spread():
    class Shop(Runner):
        @periodic("1d")
        @retry(1, delay="1h", max_delay="1h")
        def fetch(self, ctx):
            if ctx.attempt == 1:
                raise OSError

    runs = simulate(Shop, start="2030-01-01 12:00", until="2030-02-10 12:00", tz="UTC")
    waits = [run.finished_at - run.scheduled_at for run in runs]
    assert timedelta(minutes=30) < min(waits) < max(waits) - timedelta(minutes=2)
    assert max(waits) <= timedelta(hours=1)


class Counted(Runner):
    def on_plain(self): ...

    def on_context(self, ctx): ...

    def on_failing(self):
        raise OSError

    @retry(1)
    def on_retried(self): ...

    @limit(4)
    def on_limited(self): ...

    @timeout("10m")
    def on_timed(self): ...

    @thread
    def on_threaded(self): ...

    async def on_awaited(self): ...

    @on("plain")
    def beside(self): ...


@pytest.mark.parametrize(
    ("tag", "calls"),
    [
        *((tag, 3000) for tag in ("plain", "context", "failing", "retried")),
        *((tag, 200) for tag in ("limited", "timed", "threaded", "awaited")),
    ],
)
@pytest.mark.parametrize("middleware", [False, True], ids=["bare", "middleware"])
def test_counts_are_exact_when_eight_threads_call_at_once(tag, calls, middleware, request):
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-5)
    together = threading.Barrier(8)

    def call(_):
        together.wait(PATIENCE)
        for _ in range(calls):
            with suppress(OSError):
                caller.run(tag)

    with Caller(Counted, graceful=False) as caller, ThreadPoolExecutor(8) as pool:
        if middleware:
            caller.use(lambda ctx, call: call())
        list(pool.map(call, range(8)))
        assert caller.join(PATIENCE)
        assert counts(caller, f"Counted.on_{tag}") == (8 * calls, 8 * calls * (tag == "failing"))
        assert counts(caller, "Counted.beside") == (8 * calls * (tag == "plain"), 0)
        assert not any(each.running for each in caller.status().values())

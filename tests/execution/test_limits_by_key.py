"""`@limit(per=)` on runs that are no jobs."""

import asyncio
import threading
from collections import Counter

import pytest

from runner import Caller, PeriodicCaller, Runner, UsageError, limit, periodic, populate, retry, thread
from runner.testing import simulate


def test_a_busy_key_holds_up_its_own_runs_and_no_others():
    inside, go = threading.Event(), threading.Event()

    class Shop(Runner):
        @thread
        @limit(1, per="customer")
        def on_sync(self, customer=("no", "one"), hold=False):
            if hold:
                inside.set()
                go.wait(10)
            return go.is_set()

    with Caller(Shop) as caller:
        caller.run("sync", customer=["a"], hold=True)
        assert inside.wait(10)
        (behind,) = caller.run("sync", customer=["a"])
        assert caller.run("sync", customer="b")[0].result(10) is caller.run("sync")[0].result(10) is False
        go.set()
        assert behind.result(10) is True


def test_items_count_by_their_own_value():
    running, peaks, done = Counter(), Counter(), []

    class Shop(Runner):
        @populate("sync", delay="1h")
        def fetch(self):
            return [{"customer": name} for name in "aaaaaabb"]

        @limit(2, per="customer")
        async def on_sync(self, customer):
            running[customer] += 1
            peaks[customer] = max(peaks[customer], running[customer])
            await everyone.wait() if not done else await asyncio.sleep(0)
            running[customer] -= 1
            done.append(customer)
            if len(done) == 8:
                self.caller.stop()

    everyone = asyncio.Barrier(4)
    PeriodicCaller(Shop, coroutines=4).run()
    assert peaks == {"a": 2, "b": 2}


def test_a_rate_counts_for_each_key_and_a_retry_keeps_its_turn():
    seen = []

    class Shop(Runner):
        @periodic("1h")
        def start(self, ctx):
            self.zero = ctx.scheduled_at.timestamp()
            for number, customer in enumerate("aab"):
                self.caller.run("call", customer=customer, number=number)

        @thread
        @retry(1, delay="5m", max_delay="5m")
        @limit(1, rate="1/min", per="customer")
        def on_call(self, customer, number, ctx):
            seen.append((number, self.caller.clock.now() - self.zero))
            if number == 0 and ctx.attempt == 1:
                raise OSError

    simulate(Shop, start="2030-01-01 00:30", until="1h", tz="UTC")
    assert [number for number, _ in seen] == [0, 2, 0, 1]
    assert (seen[1][1], seen[3][1] - seen[2][1]) == (0, pytest.approx(60))


def test_a_run_that_would_wait_for_its_own_key_is_refused():
    class Shop(Runner):
        @limit(1, per="customer")
        def on_sync(self, customer, inner=None):
            return inner and self.caller.run("sync", customer=inner)

    caller = Caller(Shop)
    with pytest.raises(UsageError, match="would wait for itself"):
        caller.run("sync", customer="a", inner="a")
    assert caller.run("sync", customer="a", inner="b") == [[None]]

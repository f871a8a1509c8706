"""What one handler returns or raises stops no other."""

import asyncio
import sys
from collections.abc import Mapping

import pytest

from runner import Caller, PeriodicCaller, Runner, repeat, trigger


class Unreadable(Mapping):
    def __iter__(self):
        return iter(["a"])

    def __len__(self):
        return 1

    def __getitem__(self, key):
        raise OSError("closed")


class Triggered(Runner):
    @trigger([Unreadable()])
    def take(self, event): ...


class Looping(Runner):
    @repeat(1)
    def turn(self):
        return Unreadable()


class Exiting(Runner):
    @repeat(delay=lambda now: sys.exit("no settings"))
    def turn(self): ...


@pytest.mark.parametrize(
    ("runner", "kind"), [(Triggered, OSError), (Looping, OSError), (Exiting, SystemExit)]
)
def test_an_error_between_runs_is_reported_and_stops_nothing(runner, kind):
    errors = []
    with PeriodicCaller(runner) as caller:
        caller.on_error(errors.append)
        assert caller.start().wait(10)
        assert caller.stop(10)
    assert [type(error) for error in errors] == [kind]


def test_reporting_an_error_leaves_another_job_that_caught_it_alone():
    class Shares(Runner):
        def __init__(self):
            self.arrived = asyncio.Barrier(2)
            self.connecting = None
            self.reported = asyncio.Event()

        async def connect(self):
            await self.arrived.wait()
            raise ConnectionError

        async def on_fails(self):
            self.loop, self.connecting = asyncio.get_running_loop(), asyncio.ensure_future(self.connect())
            await self.connecting

        async def on_copes(self):
            self.arrival = asyncio.ensure_future(self.arrived.wait())
            try:
                await self.connecting
            except ConnectionError:
                await self.reported.wait()
            return "fallback"

        def on_after(self):
            self.loop.call_soon_threadsafe(self.reported.set)

    with Caller(Shares, store=":memory:") as caller:
        caller.on_error(lambda error: caller.using(delay="50ms").enqueue("after"))
        _, (coping,) = (caller.using(max_attempts=1).enqueue(tag) for tag in ("fails", "copes"))
        caller.work(drain=True)
        assert coping.wait(1) == "fallback"

"""A clock that tests set by hand, and short ways to simulate and to wait."""

import queue
import threading
from datetime import UTC, datetime, timedelta

import pytest
from support import PATIENCE

from runner import PeriodicCaller
from runner.clock import Clock
from runner.testing import simulate

START = datetime(2030, 1, 7, tzinfo=UTC)  # a Monday


class HandClock(Clock):
    def __init__(self, at=0):
        self.wall, self.elapsed = START.timestamp() + at, 1000.0

    def now(self):
        return self.wall

    def monotonic(self):
        return self.elapsed

    def advance(self, seconds):
        self.wall += seconds
        self.elapsed += seconds

    def step(self, seconds):
        """A clock that is set, or a machine that sleeps: no elapsed time passes."""
        self.wall += seconds


def tick_after(caller, *seconds):
    for each in seconds:
        caller.clock.advance(each)
        caller.tick()


def simulated(*runners, seconds, **options):
    return simulate(*runners, start=START, until=timedelta(seconds=seconds), **options)


def second(moment):
    """Seconds since `START`."""
    return None if moment is None else round((moment - START).total_seconds(), 3)


def ends(runs, method=None):
    return [second(run.finished_at) for run in runs if method in (None, run.handler.partition(".")[2])]


def methods(runs):
    return [run.handler.partition(".")[2] for run in runs]


class Seen(queue.Queue):
    def take(self, count=None):
        if count is None:
            return self.get(timeout=PATIENCE)
        return [self.get(timeout=PATIENCE) for _ in range(count)]


class Flag(threading.Event):
    def expect(self):
        assert self.wait(PATIENCE)


def threads_since(before):
    return sorted(thread.name for thread in set(threading.enumerate()) - set(before))


@pytest.fixture
def periodic_caller():
    """Makes callers in UTC, each with its reported errors in `errors`, and stops them afterwards."""
    made = []

    def make(*runners, collect=True, **options):
        caller = PeriodicCaller(*runners, **{"tz": "UTC", "graceful": False, **options})
        caller.errors = []
        if collect:
            caller.on_error(caller.errors.append)
        made.append(caller)
        return caller

    yield make
    for caller in made:
        assert caller.stop(PATIENCE)
        caller.close()


@pytest.fixture(params=["sqlite", "postgres"])
def each_store(request, tmp_path):
    """What to give as `store=`."""
    return tmp_path / "state.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")

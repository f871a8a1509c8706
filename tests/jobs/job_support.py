"""What the job tests share: a store of each kind, callers that are closed, and a clock that is set."""

import threading
from contextlib import ExitStack
from datetime import datetime, timedelta

import pytest
from support import PATIENCE

from runner import PeriodicCaller
from runner.clock import Clock


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """What to give as `store=`."""
    return (
        str(tmp_path / "state.db") if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    )


@pytest.fixture
def new_caller(request, tmp_path):
    """Makes callers on the test's `store`, or else on one SQLite file. Their errors go to `.errors`."""
    default = request.getfixturevalue("store") if "store" in request.fixturenames else tmp_path / "state.db"
    with ExitStack() as stack:

        def make(*runners, **options):
            caller = PeriodicCaller(*runners, **{"store": default, "tz": "UTC", "graceful": False, **options})
            caller.errors = []
            caller.on_error(lambda error: caller.errors.append(error))
            return stack.enter_context(caller)

        yield make


class SetClock(Clock):
    """Shows the time of day that it was last set to."""

    def __init__(self, time):
        self.set(time)

    def set(self, time, day=1):
        self._now = datetime.fromisoformat(f"2031-03-{day:02} {time}Z").timestamp()
        return self

    def skip(self, **duration):
        self._now += timedelta(**duration).total_seconds()

    def now(self):
        return self._now

    def monotonic(self):
        return self._now


class Hold:
    """Keeps handlers waiting, inside `with`."""

    def __init__(self):
        self._entered, self._open = threading.Semaphore(0), threading.Event()

    def __call__(self):
        self._entered.release()
        assert self._open.wait(2 * PATIENCE)

    def reached(self, count=1):
        for _ in range(count):
            assert self._entered.acquire(timeout=PATIENCE)

    def open(self):
        self._open.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()


def counts(caller):
    return {state: count for state, count in caller.jobs.counts().items() if count}


def history(caller, **filters):
    """The state and slot of each run, oldest first."""
    runs = sorted(caller.store.history.find(**filters), key=lambda run: run.scheduled_at or 0)
    return [
        (run.state, f"{int(run.scheduled_at % 86400 // 3600):02}:{int(run.scheduled_at % 3600 // 60):02}")
        for run in runs
    ]


def lines(path):
    return path.read_text().splitlines() if path.exists() else []

"""`simulate` itself."""

import itertools
import os
import threading
from datetime import date, datetime, timedelta

import pytest
from source_helpers import START, ends, methods, simulated, threads_since

from runner import (
    HandlerTimeout,
    Runner,
    UsageError,
    cron,
    first_run,
    limit,
    periodic,
    populate,
    process,
    repeat,
    retry,
    then,
    thread,
    timeout,
    trigger,
)
from runner.testing import simulate


class Daily(Runner):
    @cron("@daily")
    def beat(self):
        return "done"


@pytest.mark.parametrize(
    ("start", "until"),
    [
        ("2030-01-01", " 2031-01-01T00:00 "),
        (date(2030, 1, 1), date(2031, 1, 1)),
        (datetime(2030, 1, 1), timedelta(days=365)),
        ("2030-01-01", "365d"),
    ],
)
def test_a_year_of_a_daily_job_includes_its_end(start, until):
    runs = simulate(Daily, start=start, until=until, tz="Europe/Paris")
    assert len(runs) == 365 and runs[-1].scheduled_at.isoformat() == "2031-01-01T00:00:00+01:00"
    assert (runs[0].handler, runs[0].result, runs[0].error) == ("Daily.beat", "done", None)


@pytest.mark.parametrize(("start", "until"), [("soon", START), (START, None), (START, "2029-01-01")])
def test_bad_times_are_refused(start, until):
    with pytest.raises(UsageError, match="simulate"):
        simulate(Daily, start=start, until=until)


@pytest.mark.parametrize("threaded", [False, True])
def test_errors_are_raised_or_returned(threaded):
    class Job(Runner):
        @thread(threaded)
        @periodic(1)
        def beat(self):
            raise KeyError

    with pytest.raises(KeyError):
        simulated(Job, seconds=3)
    assert [type(run.error) for run in simulated(Job, seconds=3, raise_errors=False)] == [KeyError] * 3


def test_retries_back_off_with_jitter_and_repeat_exactly():
    class Job(Runner):
        @retry(3, delay=100)
        @repeat(1)
        def flaky(self, ctx):
            assert ctx.attempt == 4

    (run,) = runs = simulated(Job, seconds=1000)
    assert run.attempts == 4 and 700 < ends(runs)[0] <= 875
    assert simulated(Job, seconds=1000) == runs


def test_a_retry_that_the_end_cuts_short_is_not_raised():
    class Job(Runner):
        @retry(3, delay="1h")
        @repeat(1)
        def flaky(self):
            raise OSError

    assert [(type(run.error), run.attempts) for run in simulated(Job, seconds=10)] == [(OSError, 1)]


def test_timeouts_and_limits_keep_virtual_time_and_leave_no_thread():
    class Job(Runner):
        @timeout("1h")
        @repeat(1)
        async def hung(self, ctx):
            await ctx.sleep("1d")

        @thread
        @limit(1)
        @periodic("1d", offset=10, overlap="allow")
        @periodic("1d", offset=20, overlap="allow")
        def narrow(self, ctx):
            ctx.sleep(100)

    before = threading.enumerate()
    runs = simulated(Job, seconds=7200, raise_errors=False)
    assert ends(runs) == [110, 210, 3600] and isinstance(runs[-1].error, HandlerTimeout)
    assert threads_since(before) == []


def test_jobs_run_with_their_delays_retries_and_chains():
    class Job(Runner):
        @first_run
        def begin(self):
            self.caller.using(delay="1h").enqueue("work", n=2)

        @then("follow")
        @retry(1, delay=60)
        def on_work(self, n, ctx):
            assert ctx.attempt == 2
            return n * 2

        def on_follow(self, result):
            return result

    runs = simulated(Job, seconds=86400)
    assert (methods(runs), runs[-1].result) == (["begin", "on_work", "on_work", "on_follow"], 4)
    assert ends(runs)[:2] == [0, 3600] and 3660 <= ends(runs)[2] == ends(runs)[3] <= 3675


def test_a_handler_can_wait_for_background_runs_and_stop_the_simulation():
    class Job(Runner):
        @periodic(60)
        def beat(self):
            self.caller.run("slow")
            self.caller.join()
            self.caller.stop()

        @thread
        def on_slow(self, ctx):
            ctx.sleep(30)

    assert ends(simulated(Job, seconds=1000), "beat") == [90]


class Elsewhere(Runner):
    @process
    @timeout("1m")
    @periodic(60)
    def child(self):
        return os.getpid()

    @periodic(60)
    def command(self, ctx):
        return ctx.sh(["echo", "hello"]).stdout

    @periodic(60)
    def waits_for_a_job(self):
        return self.caller.using(delay=5).enqueue("job")[0].wait(10)

    def on_job(self):
        return "worked"


def test_children_and_commands_take_no_virtual_time():
    runs = simulated(Elsewhere, seconds=100)
    assert ends(runs) == [60, 60, 65, pytest.approx(65, abs=1)]
    assert runs[0].result != os.getpid() and runs[1].result.strip() == "hello"


@pytest.mark.parametrize(
    "marks",
    [[repeat()], [repeat(), thread], [trigger(itertools.count())], [populate("work", delay=0)]],
    ids=["loop", "threaded", "trigger", "populate"],
)
def test_a_source_that_never_lets_time_move_is_refused_by_name(marks):
    def spin(self): ...

    for mark in marks:
        spin = mark(spin)
    with pytest.raises(UsageError, match=r"Job\.spin .* time would never move"):
        simulated(type("Job", (Runner,), {"spin": spin, "on_work": lambda self: None}), seconds=1)


def test_a_long_loop_with_an_end_is_not_taken_for_endless():
    class Job(Runner):
        @repeat(12_000)
        def loop(self): ...

    assert len(simulated(Job, seconds=0)) == 12_000


def test_a_job_that_is_still_retrying_at_the_end_is_listed_with_its_errors():
    class Job(Runner):
        @repeat(1)
        def ask(self):
            self.caller.enqueue("work")

        @retry(9, delay=60, backoff=1)
        def on_work(self):
            raise OSError

    attempts = [(run.attempts, type(run.error)) for run in simulated(Job, seconds=100)[1:]]
    assert attempts == [(1, OSError), (2, OSError)]

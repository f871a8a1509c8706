"""Retries, chains, cancelling and timeouts."""

import asyncio

import pytest
from job_support import Hold, SetClock, counts
from support import PATIENCE, wait_until

from runner import Fail, Runner, Stop, on, retry, then, timeout
from runner.errors import HandlerTimeout, JobFailed, UsageError


class Flaky(Runner):
    def __init__(self):
        self.attempts = []

    def on_default(self, ctx):
        self.attempts.append(ctx.attempt)
        raise OSError("down")

    @retry(2, delay=0, on=OSError)
    def on_marked(self, ctx, kind="os"):
        self.attempts.append(ctx.attempt)
        raise {"os": OSError, "key": KeyError, "fail": Fail, "exit": SystemExit}[kind]("down")

    @retry(5, delay=0)
    async def on_heals(self, ctx):
        await asyncio.sleep(0)
        assert ctx.attempt == 3
        return ctx.job_id


def test_a_job_backs_off_and_then_stays_failed_with_its_traceback(new_caller):
    clock = SetClock("09:00")
    caller = new_caller(flaky := Flaky(), clock=clock, max_attempts=4)
    (job,) = caller.enqueue("default")
    for attempt in (1, 2, 3):
        caller.tick()
        caller.tick()
        assert (job.refresh().state, job.attempts, caller.errors) == ("queued", attempt, [])
        assert 1 <= (job.run_at.timestamp() - clock.now()) / 2 ** (attempt - 1) <= 1.25
        clock.set(f"09:0{attempt}")
    caller.tick()
    with pytest.raises(JobFailed, match=r"(?s)in on_default.*OSError: down"):
        job.wait()
    clock.set("09:00", day=30)
    caller.tick()
    assert (flaky.attempts, len(caller.errors), job.refresh().state) == ([1, 2, 3, 4], 1, "failed")


@pytest.mark.parametrize(
    ("kind", "most", "attempts"),
    [("os", None, 3), ("os", 5, 5), ("os", 1, 1), ("key", None, 1), ("fail", None, 1), ("exit", None, 1)],
)
def test_retry_and_using_decide_the_attempts(new_caller, kind, most, attempts):
    caller = new_caller(flaky := Flaky())
    caller.using(max_attempts=most).enqueue("marked", kind=kind)
    assert caller.work(drain=True) == {"succeeded": 0, "failed": 1, "retrying": 0}
    assert flaky.attempts == list(range(1, attempts + 1))


def test_success_clears_the_error(store, new_caller):
    caller = new_caller(Flaky)
    (job,) = caller.enqueue("heals")
    assert caller.work(drain=True) == {"succeeded": 1, "failed": 0, "retrying": 0}
    assert (job.wait(), job.attempts, job.error) == (job.id, 3, None)


def test_a_drain_counts_the_jobs_that_wait_for_another_attempt(store, new_caller):
    class Later(Runner):
        @retry(1, delay="1h")
        def on_later(self):
            raise OSError

    caller = new_caller(Later)
    caller.enqueue_many("later", [{}] * 3)
    assert caller.work(drain=True) == {"succeeded": 0, "failed": 0, "retrying": 3}


class Head(Runner):
    @then("publish")
    def on_collect(self, stop=False):
        if stop:
            raise Stop
        return {"orders": [1, 2]}


class Tail(Runner):
    @on("publish")
    def upload(self, orders, region="us"):
        return [orders, region]

    @on("publish")
    def announce(self, result):
        raise Fail("no one listens")


def test_each_step_of_a_chain_is_a_job_that_outlives_its_worker(store, new_caller):
    first = new_caller(Head, Tail)
    first.using(queue="night", priority=3).enqueue("collect", region="eu")
    first.enqueue("collect", stop=True)
    first.pause("publish")
    assert first.work(drain=True)["succeeded"] == 2
    assert counts(first) == {"succeeded": 2, "queued": 2}
    second = new_caller(Tail)
    assert second.work("night", drain=True) == {"succeeded": 1, "failed": 1, "retrying": 0}
    (upload,) = second.jobs.list(handler="Tail.upload")
    assert (upload.result, upload.queue, upload.priority) == ([[1, 2], "eu"], "night", 3)


def test_a_chain_to_nowhere_is_refused_at_enqueue(new_caller):
    with pytest.raises(UsageError, match="publish"):
        new_caller(Head).enqueue("collect")


class Long(Runner):
    def __init__(self):
        self.hold = Hold()

    @then("after")
    def on_polite(self, ctx, raises):
        self.hold()
        ctx.sleep(2 * PATIENCE)
        if raises:
            raise OSError("gave up")

    @then("after")
    def on_deaf(self):
        self.hold()
        return "whole"

    def on_after(self): ...


@pytest.mark.parametrize("raises", [False, True])
def test_a_running_job_that_heeds_a_cancel_ends_cancelled(store, new_caller, raises, caplog):
    caller = new_caller(long := Long()).start()
    (job,) = caller.enqueue("polite", raises=raises)
    with long.hold:
        long.hold.reached()
    new_caller().jobs.cancel(job.id)
    with pytest.raises(JobFailed, match="cancelled"):
        job.wait(PATIENCE)
    assert (counts(caller), job.attempts) == ({"cancelled": 1}, 1)
    assert "the next is in" not in caplog.text


def test_a_running_job_that_cannot_see_a_cancel_succeeds_but_its_chain_ends(new_caller):
    caller = new_caller(long := Long()).start()
    (job,) = caller.enqueue("deaf")
    with long.hold:
        long.hold.reached()
        assert caller.jobs.cancel(job.id).state == "running"
    assert (job.wait(PATIENCE), counts(caller)) == ("whole", {"succeeded": 1})


def test_a_job_cannot_wait_for_itself(new_caller):
    class Vain(Runner):
        def on_wait(self, ctx):
            self.caller.jobs.get(ctx.job_id).wait()

    caller = new_caller(Vain, max_attempts=1)
    caller.enqueue("wait")
    caller.work(drain=True)
    assert "would wait for itself" in str(caller.errors[0])


def test_no_attempt_starts_beside_one_that_has_outlived_its_timeout(new_caller, caplog):
    class Stuck(Runner):
        hold = Hold()

        @timeout(0.05)
        @retry(1, delay=0)
        def on_stuck(self, ctx):
            self.hold()

        def on_other(self): ...

    caller = new_caller(Stuck).start()
    (job,) = caller.enqueue("stuck")
    with Stuck.hold:
        wait_until(lambda: "@timeout" in caplog.text)
        caller.enqueue("other")[0].wait(PATIENCE)
        assert (job.refresh().state, job.attempts) == ("running", 1)
    wait_until(lambda: job.refresh().finished_at)
    assert job.attempts == 2


def test_a_coroutine_past_its_timeout_fails_the_job(new_caller):
    class Slow(Runner):
        @timeout(0.01)
        @retry(1, delay=0)
        async def on_slow(self):
            await asyncio.sleep(2 * PATIENCE)

    caller = new_caller(Slow)
    (job,) = caller.enqueue("slow")
    assert caller.work(drain=True)["failed"] == 1
    assert (job.refresh().attempts, type(caller.errors[0])) == (2, HandlerTimeout)

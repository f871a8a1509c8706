import asyncio
from collections import Counter
from contextlib import suppress

import pytest

from runner import Fail, JobFailed, Runner, process, retry
from runner.testing import simulate


class Bounce(OSError):
    def __init__(self, user):
        super().__init__(5, "bounced")
        self.user = user


class Flows(Runner):
    def __init__(self):
        self.calls, self.broken = [], True

    def note(self, what):
        self.calls.append(what)
        return what

    def flaky(self, what):
        if self.calls.append(what) or len(self.calls) == 1:
            raise Bounce(what)
        return what

    def grouped(self):
        if self.broken:
            raise ExceptionGroup("all", [OSError()])

    def tally(self) -> Counter[str]:
        return Counter("aab")

    @retry(1, delay=0)
    def on_mail(self, ctx):
        sent = []
        for user in "abc":
            try:
                sent.append(ctx.step(lambda: self.flaky(user)))  # noqa: B023
            except Bounce as error:
                sent.append([error.errno, error.user])
        if ctx.attempt == 1:
            raise OSError
        return sent

    async def on_backoff(self, ctx):
        while True:
            try:
                await ctx.step(self.flaky, "charge")
                break
            except OSError:
                await ctx.wait("1m")
        await ctx.wait("30d")

    @retry(1, delay=0)
    def on_tidy(self, ctx):
        try:
            return ctx.step(self.flaky, "work")
        finally:
            ctx.step(self.note, "tidy")

    def on_group(self, ctx):
        with suppress(Exception):
            ctx.step(self.grouped)
        ctx.wait_for("go")

    def on_child(self):
        if self.broken:
            raise Fail("down")

    def on_caught(self, ctx):
        try:
            ctx.gather("child")
        except JobFailed:
            answer = ctx.step(self.note, "sorry")
        else:
            answer = ctx.step(self.note, "ship")
        ctx.wait_for("go")
        return answer

    def on_finally(self, ctx):
        try:
            ctx.gather("child")
        finally:
            ctx.step(self.note, "charge")

    async def on_beside(self, ctx):
        await asyncio.gather(ctx.gather("child"), ctx.step(self.note, "charge"))

    def on_pay(self, amount, ctx):
        return ctx.wait_for("approved")

    def on_types(self, ctx):
        self.calls.append(type(ctx.step(self.tally)))
        ctx.wait("1d")


def finished(caller, tag):
    (job,) = caller.enqueue(tag)
    caller.work(drain=True)
    return job


def test_steps_after_a_caught_error_keep_their_own_results(new_caller, store):
    job = finished(new_caller(flows := Flows()), "mail")
    assert job.wait(0) == [[5, "a"], "b", "c"] and flows.calls == ["a", "b", "c"]


def test_a_loop_may_wait_between_its_tries():
    runs = simulate(flows := Flows(), start="2030-01-01", until="40d", tz="UTC", jobs=[("backoff", {})])
    assert f"{runs[-1].finished_at:%d %H:%M}" == "31 00:01" and flows.calls == ["charge"] * 2


def test_an_error_that_ends_the_attempt_is_tried_again_after_tidying(new_caller):
    job = finished(new_caller(flows := Flows()), "tidy")
    assert job.wait(0) == "work" and flows.calls == ["work", "tidy", "work"]


def test_an_error_that_cannot_be_rebuilt_must_come_again(new_caller):
    job = finished(caller := new_caller(flows := Flows()), "group")
    flows.broken = False
    caller.jobs.send(job.id, "go")
    caller.work(drain=True)
    assert "had gone on from its error" in job.refresh().error


class InChild(Runner):
    @process
    def on_go(self, ctx):
        try:
            ctx.step(int, "x")
        except ValueError as error:
            ctx.wait_for("go")
            return error.__notes__


def test_a_process_handler_gets_its_stored_error(new_caller):
    caller = new_caller(InChild)
    (job,) = caller.enqueue("go")
    caller.work(drain=True)
    caller.jobs.send(job.id, "go")
    caller.work(drain=True)
    assert "stored error" in job.wait(30)[0]


def test_retrying_a_child_leaves_a_caught_failure_as_it_was(new_caller, store):
    job = finished(caller := new_caller(flows := Flows()), "caught")
    flows.broken = False
    caller.jobs.retry(job.children[0].id)
    caller.jobs.send(job.id, "go")
    caller.work(drain=True)
    assert job.wait(0) == "sorry" and flows.calls == ["sorry"]


@pytest.mark.parametrize("tag", ["finally", "beside"])
def test_retrying_a_parent_repeats_no_step(new_caller, store, tag):
    job = finished(caller := new_caller(flows := Flows()), tag)
    flows.broken = False
    caller.jobs.retry(job.id)
    caller.work(drain=True)
    assert job.refresh().state == "succeeded" and flows.calls == ["charge"]


def test_a_replaced_job_gets_no_old_message(new_caller, store):
    caller = new_caller(Flows)
    (job,) = caller.using(key="k").enqueue("pay", amount=10)
    caller.jobs.send(job.id, "approved", True)
    caller.using(key="k", replace=True).enqueue("pay", amount=10_000)
    caller.work(drain=True)
    assert job.refresh().state == "waiting"


def test_the_first_pass_gets_what_a_replay_gets():
    simulate(flows := Flows(), start="2030-01-01", until="2d", jobs=[("types", {})])
    first, replayed = flows.calls
    assert first is replayed

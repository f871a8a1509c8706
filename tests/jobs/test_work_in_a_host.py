"""`awork` on the host's event loop, and `work(inline=True)` on the calling thread."""

import asyncio
import threading

import pytest

from runner import Caller, Runner, UsageError, limit, process, resource, retry, then, thread, timeout


def test_cancelling_awork_lets_jobs_end_and_then_closes_resources():
    seen = []

    class Shop(Runner):
        @resource
        async def http(self):
            yield asyncio.get_running_loop()
            seen.append("closed")

        async def on_ship(self, http):
            await everyone.wait()
            await go.wait()
            seen.append(http)

    async def host():
        async with Caller(Shop, store=":memory:") as caller:
            caller.enqueue_many("ship", [{}] * 50)
            worker = asyncio.create_task(caller.awork())
            await everyone.wait()
            worker.cancel()
            await asyncio.sleep(0)
            go.set()
            with pytest.raises(asyncio.CancelledError):
                await worker
            assert seen == [asyncio.get_running_loop()] * 50 + ["closed"]
            assert len(caller.jobs.list(state="succeeded")) == 50

    everyone, go = asyncio.Barrier(51), asyncio.Event()
    asyncio.run(host())


class Kinds(Runner):
    def __init__(self):
        self.threads = []

    def note(self):
        self.threads.append(threading.get_ident())

    @resource
    async def http(self):
        yield self.note()
        self.note()

    @then("next")
    def on_all(self):
        self.note()

    @thread
    def on_next(self):
        self.note()

    @timeout(60)
    @limit(rate="1/10ms")
    def on_timed(self):
        self.note()

    @process
    def on_child(self):
        yield self.note()

    @timeout(60)
    async def on_coroutine(self, http):
        self.note()

    @retry(1, delay=0)
    def on_flaky(self, ctx):
        self.note()
        assert ctx.attempt == 2

    @retry(0)
    @timeout(0.05)
    def on_slow(self, ctx):
        ctx.sleep(60)

    @retry(0)
    @timeout(0.05)
    async def on_slow_coroutine(self):
        await asyncio.sleep(60)


def test_awork_drains_and_counts():
    async def host():
        async with Caller(Kinds, store=":memory:") as caller:
            caller.enqueue("all")
            with pytest.raises(UsageError, match="awork"):
                caller.work(inline=True)
            return await caller.awork(drain=True)

    assert asyncio.run(host()) == {"succeeded": 2, "failed": 0, "retrying": 0}


def test_inline_works_every_kind_on_the_calling_thread():
    kinds = Kinds()
    with Caller(kinds, store=":memory:") as caller:
        for tag in ("all", "timed", "timed", "child", "coroutine", "coroutine", "flaky"):
            caller.enqueue(tag)
        assert caller.work(inline=True) == {"succeeded": 8, "failed": 0, "retrying": 0}
        assert kinds.threads == [threading.get_ident()] * 11
        assert caller.work(inline=True)["succeeded"] == 0


def test_inline_still_times_out():
    errors = []
    with Caller(Kinds, store=":memory:") as caller:
        caller.on_error(errors.append)
        caller.enqueue("slow")
        caller.enqueue("slow_coroutine")
        assert caller.work(inline=True)["failed"] == 2
    assert [type(error).__name__ for error in errors] == ["HandlerTimeout"] * 2


def test_a_job_is_cut_short_with_the_background_run_that_it_waits_for():
    class Shop(Runner):
        def on_outer(self):
            self.caller.run("inner")[0].result()

        @thread
        def on_inner(self, ctx):
            self.caller.stop()
            ctx.sleep(60)

    with Caller(Shop, store=":memory:") as caller:
        (job,) = caller.enqueue("outer")
        caller.work()
        assert caller.jobs.get(job.id).state == "queued"


def test_more_workers_are_more_coroutines_where_the_bound_came_from_workers():
    class Shop(Runner):
        async def on_wait(self):
            await asyncio.wait_for(everyone.wait(), 10)

    everyone = asyncio.Barrier(8)
    with Caller(Shop, store=":memory:", workers=2) as caller:
        caller.enqueue_many("wait", [{}] * 8)
        caller.workers = 8
        assert caller.work(drain=True)["succeeded"] == 8

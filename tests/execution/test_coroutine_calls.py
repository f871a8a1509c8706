import asyncio
import functools
import threading

import pytest
from calling_helpers import counts, declare
from support import PATIENCE, wait_until

from runner import (
    Caller,
    InterruptedRun,
    MissingArgumentError,
    Runner,
    Stop,
    UsageError,
    limit,
    on,
    retry,
    then,
    thread,
    timeout,
)


class Loops(Runner):
    async def on_x(self):
        return asyncio.get_running_loop()

    @on("x")
    @timeout(PATIENCE)
    async def timed(self):
        return asyncio.get_running_loop()

    @on("x")
    @thread
    async def background(self):
        return asyncio.get_running_loop()


def test_run_keeps_one_loop_until_close():
    with Caller(Loops) as caller:
        runs = [caller.run("x"), caller.run("x")]
    [loop] = {each for plain, timed, future in runs for each in (plain, timed, future.result())}
    assert loop.is_closed()


def test_arun_uses_the_running_loop():
    async def main():
        async with Caller(Loops) as caller:
            plain, timed, future = await caller.arun("x")
        assert plain is timed is future.result() is asyncio.get_running_loop()

    asyncio.run(main())


def test_a_loop_that_a_handler_stops_is_replaced():
    with Caller(declare("async", lambda ctx: asyncio.get_running_loop())) as caller:
        [loop] = caller.run("x")
        loop.call_soon_threadsafe(loop.stop)
        wait_until(loop.is_closed)
        assert caller.run("x")[0].is_running()


def test_a_coroutine_that_a_background_method_returns_is_awaited():
    with Caller(declare("thread", lambda ctx: asyncio.sleep(0, "awaited"))) as caller:
        assert caller.run("x")[0].result(PATIENCE) == "awaited"


def test_background_coroutines_hold_no_thread():
    class Crowd(Runner):
        everyone = asyncio.Barrier(600)

        @thread
        async def on_x(self):
            await asyncio.wait_for(self.everyone.wait(), PATIENCE)

    with Caller(Crowd) as caller:
        for _ in range(600):
            caller.run("x")
    assert counts(caller, "Crowd.on_x") == (0, 600, 0)


def test_arun_keeps_order_never_blocks_the_loop_and_is_over_when_it_returns():
    class Mixed(Runner):
        @on("x")
        def plain(self, loop):
            return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, 1), loop).result(PATIENCE)

        @on("x")
        async def stops(self):
            raise Stop

        @on("x")
        def last(self):
            return 3

    async def main():
        async with Caller(Mixed) as caller:
            assert await caller.arun("unknown") == []
            with pytest.raises(MissingArgumentError):
                await caller.arun("x")
            for tags in ((), (["x"],)):
                with pytest.raises(UsageError):
                    await caller.arun(*tags)
            for number in range(1, 50):
                assert await caller.arun("x", loop=asyncio.get_running_loop()) == [1, None, 3]
                assert not caller.running and counts(caller, "Mixed.last") == (0, number, 0)

    asyncio.run(main())


@pytest.mark.parametrize("mark", [on("y"), retry(5, delay=0), timeout(1000), then("after")])
@pytest.mark.parametrize("at_once", [False, True])
def test_cancelling_arun_cancels_the_coroutine_and_runs_no_more(mark, at_once):
    started, ran = asyncio.Event(), []

    class Shop(Runner):
        @mark
        async def on_x(self):
            started.set()
            await asyncio.sleep(1000)

        @on("x", "after")
        def later(self):
            ran.append(True)

    async def main():
        async with Caller(Shop) as caller:
            task = asyncio.create_task(caller.arun("x"))
            await (asyncio.sleep(0) if at_once else started.wait())
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        assert not ran and counts(caller)[0] == 0

    asyncio.run(main())


def test_cancelling_arun_tells_a_plain_handler_and_its_late_error_is_reported():
    started, errors = threading.Event(), []

    def body(ctx):
        started.set()
        raise ValueError(ctx.sleep(1000), ctx.cancelled)

    async def main():
        async with Caller(declare("plain", body)) as caller:
            caller.on_error(errors.append)
            task = asyncio.create_task(caller.arun("x"))
            await asyncio.to_thread(started.wait, PATIENCE)
            task.cancel()

    asyncio.run(main())
    assert [error.args for error in errors] == [(False, True)]


def test_cancelling_arun_at_a_limit_runs_nothing():
    inside, go, ran = threading.Event(), threading.Event(), []

    class Shop(Runner):
        @limit(1)
        @on("hold")
        def on_x(self):
            inside.set()
            go.wait(PATIENCE)

        @on("x")
        def later(self):
            ran.append(True)

    async def main():
        async with Caller(Shop) as caller:
            holder = asyncio.create_task(caller.arun("hold"))
            await asyncio.to_thread(inside.wait, PATIENCE)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(caller.arun("x"), 0.02)
            go.set()
            await holder
        assert not ran and counts(caller) == (0, 1, 0)

    asyncio.run(main())


class Sleepy(Runner):
    @thread
    async def on_sleep(self, event):
        await event.wait()

    async def on_inner(self):
        return 1

    async def on_blocks(self):
        return self.caller.run("inner")

    async def on_awaits(self):
        return await self.caller.arun("inner")


def test_what_would_block_the_loop_raises():
    async def main():
        event = asyncio.Event()
        await caller.arun("sleep", event=event)
        with pytest.raises(UsageError, match=r"Sleepy\.on_sleep"):
            caller.join()
        event.set()
        await asyncio.to_thread(caller.join)

    with Caller(Sleepy) as caller:
        with pytest.raises(UsageError, match="arun"):
            caller.run("blocks")
        assert caller.run("awaits") == [[1]]
        asyncio.run(main())


def test_joining_a_wrapped_plain_handler_on_a_loop_is_no_deadlock():
    go = threading.Event()

    class Shop(Runner):
        @thread
        @functools.cache  # noqa: B019
        def on_x(self):
            go.wait(PATIENCE)

    async def main():
        with Caller(Shop) as caller:
            await caller.arun("x")
            assert caller.join(0) is False
            go.set()

    asyncio.run(main())


@pytest.mark.parametrize("linger", [0, 0.02])
def test_a_background_coroutine_whose_loop_ends_is_reported(linger):
    async def main():
        await caller.arun("sleep", event=asyncio.Event())
        await asyncio.sleep(linger)

    caller = Caller(Sleepy)
    asyncio.run(main())
    with pytest.raises(InterruptedRun, match=r"Sleepy\.on_sleep"):
        caller.close()

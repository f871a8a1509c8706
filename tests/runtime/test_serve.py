"""`serve` inside an asyncio program."""

import asyncio

import pytest
from support import PATIENCE

from runner import (
    Runner,
    periodic,
    repeat,
    then,
    thread,
)


class Failing(Runner):
    @periodic(0.01)
    def bad(self):
        raise KeyError


def test_serve_awaits_coroutines_on_the_programs_loop(periodic_caller):
    loops = []

    class Job(Runner):
        @then("follow")
        @repeat(1)
        async def plain(self, name):
            loops.append(asyncio.get_running_loop())

        @thread
        async def on_follow(self):
            loops.append(asyncio.get_running_loop())
            self.caller.stop()

    async def main():
        await periodic_caller(Job).serve(name="a")
        return asyncio.get_running_loop()

    assert [asyncio.run(main())] * 2 == loops


def test_cancelling_serve_lets_the_running_chain_end(periodic_caller):
    class Job(Runner):
        @repeat()
        async def loop(self, ctx):
            self.began.set()
            self.slept = await ctx.sleep(PATIENCE)

    async def main():
        job.began = asyncio.Event()
        task = asyncio.create_task(periodic_caller(job).serve())
        await job.began.wait()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    job = Job()
    assert asyncio.run(main()) and job.slept is False


@pytest.mark.parametrize("store", [None, ":memory:"])
def test_a_stop_at_the_first_moment_of_serve_is_heard(periodic_caller, store):
    async def main():
        task = asyncio.create_task(caller.serve())
        await asyncio.sleep(0)
        caller.stop()
        await asyncio.wait_for(task, PATIENCE)
        return task.result()

    caller = periodic_caller(Failing, store=store)
    assert asyncio.run(main()) is None

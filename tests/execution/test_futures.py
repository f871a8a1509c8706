import asyncio
import concurrent.futures

from support import PATIENCE

from runner import Caller, Runner, thread


def test_a_call_gives_futures_that_the_standard_library_can_wait_for():
    class Echo(Runner):
        @thread
        def on_echo(self, value):
            return value

    async def gathered(futures):
        return await asyncio.gather(*map(asyncio.wrap_future, futures))

    with Caller(Echo) as caller:
        futures = [caller.run("echo", value=value)[0] for value in range(2000)]
        completed = concurrent.futures.as_completed(futures[:1000], PATIENCE)
        assert sorted(future.result() for future in completed) == list(range(1000))
        assert asyncio.run(gathered(futures[1000:])) == list(range(1000, 2000))

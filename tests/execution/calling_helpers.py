"""One body, declared for each place where a handler can run, and each way to ask for it."""

import asyncio
import sys
from concurrent.futures import Future

import pytest
from support import PATIENCE

from runner import Runner, thread

every_place = pytest.mark.parametrize("place", ["plain", "thread", "async", "async thread"])
every_call = pytest.mark.parametrize("call", ["run", "arun", "run_handler", "run_where"])
starts_threads_at_exit = pytest.mark.skipif(
    (3, 12) <= sys.version_info < (3, 12, 3), reason="this Python starts no thread once the script has ended"
)


def declare(place, body, *marks):
    """The class `Shop`, whose `on_x` gives `body(ctx)`."""
    if "async" in place:

        async def on_x(self, ctx):
            return body(ctx)
    else:

        def on_x(self, ctx):
            return body(ctx)

    for mark in (*marks, thread("thread" in place)):
        mark(on_x)
    return type("Shop", (Runner,), {"on_x": on_x})


def ask(caller, call="run", **arguments):
    """The result of `Shop.on_x`, waited for if it is in the background."""

    def finish(result):
        return result.result(PATIENCE) if isinstance(result, Future) else result

    async def awaited():
        [result] = await caller.arun("x", **arguments)
        return await asyncio.to_thread(finish, result)

    if call == "arun":
        return asyncio.run(awaited())
    if call == "run_handler":
        return finish(caller.run_handler("Shop.on_x", **arguments))
    if call == "run_where":
        return finish(*caller.run_where(lambda handler: "x" in handler.tags, **arguments))
    return finish(*caller.run("x", **arguments))


def counts(caller, name="Shop.on_x"):
    status = caller.status()[name]
    return status.running, status.executed, status.failed

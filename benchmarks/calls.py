"""Other ways to call, for each handler."""

import asyncio
import timeit

from benchmarks.measure import Row, alternate, check
from runner import Caller, Runner, limit, on, resource, retry, timeout


class Kinds(Runner):
    def on_plain(self, a, b):
        return a

    def on_other(self, a, b):
        return a

    def on_context(self, a, ctx):
        return a

    def on_keywords(self, **kwargs):
        return kwargs["a"]

    async def on_coroutine(self, a):
        return a

    @resource
    def client(self):
        yield 1

    def on_resource(self, client):
        return client

    async def on_coroutine_resource(self, client):
        return client

    @on("limited")
    @limit(5)
    def limited(self, a):
        return a

    @on("retrying")
    @retry(3)
    def retrying(self, a):
        return a

    @on("timed")
    @timeout(60)
    def timed(self, a):
        return a


WAYS = {
    "`run` with two tags": "caller.run('plain', 'other', a=1, b=2)",
    "`run` with a 100 kB argument": "caller.run('plain', a=1, b=large)",
    "a handler that takes `**kwargs`": "caller.run('keywords', a=1, b=2)",
    "a handler that takes `ctx`": "caller.run('context', a=1, b=2)",
    "a handler with `@retry`": "caller.run('retrying', a=1, b=2)",
    "a handler with `@timeout`": "caller.run('timed', a=1, b=2)",
    "a handler with `@limit`": "caller.run('limited', a=1, b=2)",
    "a handler that takes a resource": "caller.run('resource', a=1, b=2)",
    "under one middleware": "wrapped.run('plain', a=1, b=2)",
    "under one generator middleware": "layered.run('plain', a=1, b=2)",
    "`run` of a coroutine handler": "caller.run('coroutine', a=1, b=2)",
    "`arun` of a coroutine handler": "await caller.arun('coroutine', a=1, b=2)",
    "`arun` of one that takes a resource": "await caller.arun('coroutine_resource', a=1, b=2)",
    "`arun` of one under generator middleware": "await layered.arun('coroutine', a=1, b=2)",
    "`arun` of a plain handler": "await caller.arun('plain', a=1, b=2)",
}


def around(ctx):
    yield


def for_each_handler(statement, runners):
    caller, wrapped, layered = (Caller(*(Kinds() for _ in range(runners))) for _ in range(3))
    wrapped.use(lambda ctx, call: call())
    layered.use(around)
    names = {"caller": caller, "wrapped": wrapped, "layered": layered, "large": "x" * 100_000}
    is_awaited = statement.startswith("await")
    exec(
        f"{'async ' * is_awaited}def repeat(n):\n for _ in range(n): results = {statement}\n return results",
        names,
    )
    repeat = (lambda n: asyncio.run(names["repeat"](n))) if is_awaited else names["repeat"]
    results, calls = repeat(1), 2000 // runners
    check(len(results) >= runners and set(results) == {1}, statement)
    return lambda: (
        timeit.timeit(lambda: repeat(calls), "import gc; gc.enable()", number=1) / calls / len(results)
    )


def rows():
    for work, statement in WAYS.items():
        bests = alternate({count: for_each_handler(statement, count) for count in (1, 10)})
        yield Row(f"{work}, 10 runners", bests[10], "1 runner", bests[1])

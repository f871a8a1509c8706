"""Dispatch to 30 handlers, as people write them."""

import functools
import statistics
import timeit

import pluggy

from benchmarks.measure import against, check
from runner import Caller, Runner, retry

HANDLERS = 30
hookimpl = pluggy.HookimplMarker("bench")


def users_decorator(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Ours(Runner):
    def on_plain(self, a, b):
        return a

    @users_decorator
    def on_decorated(self, a, b):
        return a

    def on_context(self, a, b, ctx):
        return a

    def on_keyword_only(self, *, a, b):
        return a

    def on_any_keywords(self, **kwargs):
        return kwargs["a"]

    @retry(3)
    def on_retried(self, a, b):
        return a


class Theirs:
    @hookimpl
    def plain(self, a, b):
        return a

    @hookimpl
    @users_decorator
    def decorated(self, a, b):
        return a


class Spec:
    @pluggy.HookspecMarker("bench")
    def plain(self, a, b, c, d): ...

    @pluggy.HookspecMarker("bench")
    def decorated(self, a, b, c, d): ...


def one_call(target, statement, calls):
    check(eval(statement, {"target": target}) == [1] * HANDLERS, statement)
    timer = timeit.Timer(statement, "import gc; gc.enable()", globals={"target": target})
    return lambda: timer.timeit(calls) / calls


def row(work, tag, target, small, hook="plain", middleware=None):
    manager = pluggy.PluginManager("bench")
    manager.add_hookspecs(Spec)
    for _ in range(HANDLERS):
        manager.register(Theirs())
    calls, rounds = (20, 1) if small else (1000, 41)
    with Caller(*(Ours() for _ in range(HANDLERS))) as caller:
        if middleware:
            caller.use(middleware)
        ours = one_call(caller, f"target.run({tag!r}, a=1, b=2, c=3, d=4)", calls)
        theirs = one_call(manager.hook, f"target.{hook}(a=1, b=2, c=3, d=4)", calls)
        peers = {f"pluggy, {hook}": theirs}
        measured = against(f"`run(tag)`, {work}", ours, peers, rounds, statistics.median, target=target)
        counts = [each.executed for name, each in caller.status().items() if name.endswith(f".on_{tag}")]
        check(counts == [calls * rounds + 1] * HANDLERS, "every handler's runs")
    return measured


def around(ctx):
    return (yield)


ROWS = {
    "decorated": functools.partial(row, "each under a user's decorator", "decorated", 2, hook="decorated"),
    "ctx": functools.partial(row, "each taking `ctx`", "context", 1.5),
    "keyword-only": functools.partial(row, "with keyword-only parameters", "keyword_only", 3),
    "kwargs": functools.partial(row, "each taking `**kwargs`", "any_keywords", 1),
    "retry": functools.partial(row, "each with `@retry`", "retried", 1.5),
    "middleware": functools.partial(
        row, "under one middleware", "plain", 0.7, middleware=lambda ctx, call: call()
    ),
    "generator": functools.partial(row, "under one generator middleware", "plain", None, middleware=around),
}

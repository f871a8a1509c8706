"""For each source and kind of handler, a runner with one handler for each policy. Children import this."""

import asyncio
import time
from pathlib import Path

import runner
from runner import Fail, Runner, Stop

RATE_SECONDS = 0.08

#: Each policy's mark, and how many times its source offers to fire it.
POLICIES = {
    "retried": (runner.retry(2, delay=0.001), 1),
    "exhausted": (runner.retry(1, delay=0.001), 1),
    "failed": (runner.retry(2, delay=0.001), 1),
    "stopped": (runner.retry(2, delay=0.001), 1),
    "timed_out": (runner.timeout(0.02), 1),
    "narrow": (runner.limit(1), 3),
    "slow": (runner.limit(rate=f"1/{RATE_SECONDS}s"), 3),
    "given_up": (runner.max_failures(1), 20),
}
KINDS = {"plain": [], "threaded": [runner.thread], "async": [], "process": [runner.process]}
SOURCES = {
    "start": lambda name, count: [runner.first_run],
    "schedule": lambda name, count: [runner.periodic(0.01, overlap="allow")] * count,
    "loop": lambda name, count: [runner.repeat(count)],
    "trigger": lambda name, count: [runner.trigger(range(count))],
    "watch": lambda name, count: [runner.watch(f"inbox/{name}", settle=0)],
    "item": lambda name, count: [runner.on(name)],
    "job": lambda name, count: [runner.on(name)],
    "chain": lambda name, count: [runner.on(name)],
}


def note(folder, policy, word):
    with Path(folder, policy).open("a") as notes:
        notes.write(f"{word} {time.monotonic()}\n")


def act(folder, policy, ctx):
    """What a handler does first; gives the seconds that it should then sleep."""
    note(folder, policy, "began")
    if policy == "failed":
        raise Fail("never")
    if policy == "stopped":
        raise Stop
    if policy in ("given_up", "exhausted") or (policy == "retried" and ctx.attempt < 3):
        raise KeyError(policy)
    return {"timed_out": 3600, "narrow": 0.005}.get(policy, 0)


def members(source, kind, policy):
    def work(self, folder, ctx):
        if ctx.sleep(act(folder, policy, ctx)):
            note(folder, policy, "ended")

    async def work_async(self, folder, ctx):
        await asyncio.sleep(act(folder, policy, ctx))
        note(folder, policy, "ended")

    method = work_async if kind == "async" else work
    mark, count = POLICIES[policy]
    for each in (mark, *KINDS[kind], *SOURCES[source](policy, count), runner.then(f"after_{policy}")):
        method = each(method)
    yield policy, method
    yield f"on_after_{policy}", lambda self, folder: note(folder, policy, "followed")
    if source == "item":
        yield f"fetch_{policy}", runner.populate(policy, delay="1h")(lambda self: range(count))
    if source == "chain":
        head = runner.trigger(range(count))(lambda self: None)
        yield f"before_{policy}", runner.thread(runner.then(policy)(head))


def __getattr__(name):
    """Makes a class such as `loop_async` when it is asked for by name, as a child does."""
    source, _, kind = name.partition("_")
    if source not in SOURCES or kind not in KINDS:
        raise AttributeError(name)
    body = dict(pair for policy in POLICIES for pair in members(source, kind, policy))
    made = globals()[name] = type(name, (Runner,), {**body, "__module__": __name__}, name="Job")
    return made

"""The torture run's handlers. The library's roles import this file, and the command loads a copy of it.

Each process appends what it does to the evidence file, in single writes that a kill -9 cannot tear.
"""

import asyncio
import atexit
import json
import os
import shutil
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from runner import Runner, Stop, after, limit, on, periodic, repeat, retry, then, thread, timeout

#: `family` names a process that the fleet started, together with its children.
SETTINGS = json.loads(os.environ.get("TORTURE", "{}"))
#: Whether to break promises on purpose, to show that the checks notice.
PLANT = SETTINGS.get("plant", False)

#: These have attempts enough that they must succeed.
MUST_SUCCEED = ("quick", "slow", "flaky", "first", "second", "awaited", "polling", "stubborn", "archive")
MUST_SUCCEED += ("paired", "ordered", "latest", "tick")
MUST_SUCCEED += ("flow", "part", "left", "right", "joined")
#: How many starts each kind of job is allowed.
ALLOWED = dict.fromkeys(MUST_SUCCEED, 30) | {"once": 1, "hang": 1, "hopeless": 3, "poison": 3}


def append(folder, *words):
    descriptor = os.open(Path(folder, "evidence.jsonl"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{json.dumps([time.monotonic(), *words])}\n".encode())
    os.close(descriptor)


def witness(*words):
    append(SETTINGS["folder"], *words)
    flag(f"busy-{SETTINGS['family']}-{os.getpid()}").touch()


def flag(name):
    return Path(SETTINGS["folder"], "flags", name)


def wait_out_the_trouble():
    while flag("trouble").exists():
        time.sleep(0.05)


def start(ctx, token):
    kind = ctx.handler.partition(".")[2]
    witness("started", kind, token, ctx.attempt, SETTINGS["family"])
    return kind


def work(ctx, token, seconds=0.0):
    kind = start(ctx, token)
    if kind == "hopeless" or (kind == "flaky" and ctx.attempt < 3):
        raise RuntimeError("as planned")
    time.sleep(seconds)
    witness("done", kind, token)


def outlasts(ctx, seconds):
    """Work until done or cancelled, and say whether it is done."""
    ends_at = time.monotonic() + seconds
    while time.monotonic() < ends_at:
        if ctx.cancelled:
            return False
        time.sleep(0.01)
    return True


def job(method):
    kind = method.__name__
    return on(kind)(retry(ALLOWED[kind] - 1, delay=0.02, backoff=1)(method) if ALLOWED[kind] > 1 else method)


def report(error, ctx):
    if not PLANT:
        witness(
            "reported", ctx.handler, type(error).__name__, str(error), ctx.job_id, ctx.run_id, os.getpid()
        )


class Work(Runner):
    def __init__(self):
        if SETTINGS:
            self.caller.on_error(report)
            atexit.register(append, SETTINGS["folder"], "exited", os.getpid())
        if SETTINGS.get("dead_after"):
            self.caller.store.members.dead_after = SETTINGS["dead_after"]

    @job
    def quick(self, ctx, token):
        work(ctx, token)

    @job
    def slow(self, ctx, token):
        work(ctx, token, 0.3)

    @job
    def flaky(self, ctx, token):
        work(ctx, token)

    @job
    @then("second")
    def first(self, ctx, token):
        start(ctx, token)
        if outlasts(ctx, 0.02):
            witness("done", "first", token)

    @job
    def second(self, ctx, token):
        work(ctx, token)

    @job
    async def awaited(self, ctx, token):
        start(ctx, token)
        await asyncio.sleep(0.02)
        if await ctx.sleep(0.3):
            witness("done", "awaited", token)

    @job
    def polling(self, ctx, token):
        start(ctx, token)
        if PLANT:
            raise Stop
        if outlasts(ctx, 0.3):
            witness("done", "polling", token)

    @job
    def stubborn(self, ctx, token):
        """It outlasts the grace time. Its first start tells the fleet whom to stop."""
        if not flag(token).exists():
            flag(token).write_text(str(SETTINGS["family"]))
        work(ctx, token, 1.5)

    @job
    def archive(self, ctx, token):
        """Opening and closing the store's files would drop this process's POSIX locks on them."""
        with tempfile.TemporaryDirectory(dir=SETTINGS["folder"]) as to, suppress(OSError):  # files change
            shutil.make_archive(f"{to}/backup", "tar", Path(SETTINGS["folder"], "store"))
        work(ctx, token)

    @job
    @limit(2, per_process=PLANT)
    def paired(self, ctx, token):
        began = time.monotonic()
        work(ctx, token, 0.1)
        witness("limited", "paired", token, "", 2, began)

    @job
    @limit(1, per="lane")
    def ordered(self, ctx, token, lane, number):
        began = time.monotonic()
        witness("turn", token, lane, number)
        if number % 4 == 0 and ctx.attempt == 1:
            start(ctx, token)
            raise RuntimeError("as planned")
        work(ctx, token, 0.05)
        witness("limited", "ordered", token, lane, 1, began)

    @job
    def latest(self, ctx, token, lane, number):
        began = time.monotonic()
        work(ctx, token, 0.2)
        witness("limited", "latest", token, lane, 1, began)
        witness("caught up", lane, number)

    @job
    def tick(self, ctx, token):
        """Of the stored schedule."""
        witness("done", "tick", token)

    @job
    def flow(self, ctx, token):
        def step(number):
            witness("stepped", token, number, ctx.attempt)
            time.sleep(0.01)
            return number

        def passed(number):
            result = ctx.step(step, number)
            witness("passed", token, number, ctx.attempt)
            return result

        ctx.step(start, ctx, token)
        results = [passed(0), ctx.wait(0.05), passed(1)]
        results += ctx.gather("part", ({"token": f"{token}/{n}", "parent": ctx.job_id} for n in range(3)))
        results += [ctx.wait_for("news"), passed(2)]
        is_right = results == [0, None, 1, *(f"{token}/{n}" for n in range(3)), "good", 2]
        witness("done" if is_right else "wrong", "flow", token)

    @job
    async def part(self, ctx, token, parent):
        await ctx.step(work, ctx, token)
        await ctx.step(self.caller.jobs.send, parent, "news", "good")
        return token

    @job
    @on("halves")
    def left(self, ctx, token):
        work(ctx, token, 0.02)
        return "left"

    @job
    @on("halves")
    def right(self, ctx, token):
        work(ctx, token, 0.02)
        return "right"

    @job
    @after("halves")
    def joined(self, ctx, token, results):
        start(ctx, token)
        witness("done" if results == ["left", "right"] else "wrong", "joined", token)

    @job
    def once(self, ctx, token):
        work(ctx, token, 0.02)

    @job
    @timeout(0.1)
    def hang(self, ctx, token):
        start(ctx, token)
        wait_out_the_trouble()
        witness("done", "hang", token)

    @job
    def hopeless(self, ctx, token):
        work(ctx, token)

    @job
    def poison(self, ctx, token):
        start(ctx, token)
        witness("poisoned", os.getpid())
        os.kill(os.getpid(), signal.SIGKILL)


def occupy(ctx, name, seconds):
    began = time.monotonic()
    if outlasts(ctx, seconds):
        witness("occupied", name, began, ctx.run_id)


class Clockwork(Runner):
    @periodic(0.1, overlap="allow", catch_up=True, per_process=PLANT)
    @thread
    def often(self, ctx):
        witness("slot", "often", ctx.scheduled_at.timestamp())

    @periodic(0.25)
    @thread
    def lengthy(self, ctx):
        witness("slot", "lengthy", ctx.scheduled_at.timestamp())
        occupy(ctx, "lengthy", 0.4)

    @repeat(delay=0.01)
    def loop(self, ctx):
        occupy(ctx, "loop", 0.1)

    @periodic(0.5, overlap="allow", catch_up=False)
    def plain(self, ctx):
        witness("slot", "plain", ctx.scheduled_at.timestamp())

    @periodic(2, catch_up=False)
    @thread
    def failing(self):
        raise RuntimeError("as planned")

    @periodic(0.5, per_process=True)
    def hog(self):
        """While there is trouble, it keeps the thread on which plain handlers take turns."""
        wait_out_the_trouble()

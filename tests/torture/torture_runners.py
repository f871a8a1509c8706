"""The torture run's handlers. The library's roles import this file, and the command loads a copy of it.

Each process appends what it does to the evidence file, in single writes that a kill -9 cannot tear.
"""

import asyncio
import atexit
import json
import os
import re
import shutil
import signal
import tempfile
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from runner import (
    Fail,
    Later,
    Runner,
    Stop,
    StoreError,
    after,
    cron,
    limit,
    on,
    periodic,
    queued,
    repeat,
    retry,
    then,
    thread,
    timeout,
)

#: `family` names a process that the fleet started, together with its children.
SETTINGS = json.loads(os.environ.get("TORTURE", "{}"))
#: Whether to break promises on purpose, to show that the checks notice.
PLANT = SETTINGS.get("plant", False)

#: A pid alone would not do, since a long run uses each many times.
PROCESS = f"{SETTINGS.get('family')}-{os.getpid()}"

#: Only a crash can cost these an attempt: not a limit, a `Later` or a shutdown.
NEVER_RAISE = ("quick", "slow", "first", "second", "awaited", "polling", "stubborn", "paired", "patient")
QUEUED_CHAIN = ("handed", "handed_on")
#: These have attempts enough that they must not end as failed.
MUST_NOT_FAIL = (*NEVER_RAISE, *QUEUED_CHAIN, "flaky", "archive", "tick", "nightly")
MUST_NOT_FAIL += ("ordered", "latest", "sole", "metered", "shared")
MUST_NOT_FAIL += ("flow", "part", "left", "right", "joined", "mended", "piece", "abandoned", "deserter")
#: How many starts each kind of job is allowed.
ALLOWED = dict.fromkeys(MUST_NOT_FAIL, 30) | {"once": 1, "hang": 1, "hopeless": 3, "poison": 3}


def append(folder, *words):
    descriptor = os.open(Path(folder, "evidence.jsonl"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{json.dumps([time.monotonic(), *words])}\n".encode())
    os.close(descriptor)


def witness(*words):
    append(SETTINGS["folder"], *words)
    flag(f"busy-{SETTINGS['family']}/{os.getpid()}").touch()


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


def work_within(most, lane, ctx, token, seconds):
    """No more than `most` of the lane's jobs may be at work at once."""
    began = time.monotonic()
    work(ctx, token, seconds)
    witness("limited", ctx.handler.partition(".")[2], token, lane, most, began)


def meter(most, lane, store, ctx, token):
    """No more than `most` of the lane's attempts may be claimed in a second. Some jobs need two."""
    with suppress(StoreError):
        record = store.jobs.get(ctx.job_id)
        if (record.state, record.attempts) == ("running", ctx.attempt):  # the claim is still this one
            witness("claimed", lane, most, ctx.job_id, record.started_at)
    if ctx.job_id % 4 == 0 and ctx.attempt == 1:
        start(ctx, token)
        raise RuntimeError("as planned")
    work(ctx, token)


def has_last_words(store, job_id):
    return any("last words" in each.text and each.progress for each in store.history.outputs(job_id=job_id))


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


def report(error, ctx, arguments, output):
    if not PLANT:
        witness("reported", ctx.handler, type(error).__name__, str(error), ctx.job_id, ctx.run_id, PROCESS)
    has_raised = ctx.handler == "Work.hopeless" and type(error) is RuntimeError
    if has_raised and re.findall(r"said (\S+)", output) != [arguments["token"]]:
        witness("wrong", "hopeless", arguments["token"])


class Work(Runner):
    def __init__(self):
        if SETTINGS:
            self.caller.on_error(report)
            atexit.register(append, SETTINGS["folder"], "exited", PROCESS)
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
        work_within(2, "paired", ctx, token, 0.1)

    @job
    @limit(rate="500/s" if PLANT else "5/s")
    async def metered(self, ctx, token):
        await asyncio.to_thread(meter, 5, "metered", self.caller.store, ctx, token)

    @job
    @limit(rate="2/s", per="customer")
    def shared(self, ctx, token, customer):
        meter(2, f"customer {customer}", self.caller.store, ctx, token)

    @job
    @limit(1, per="lane")
    def ordered(self, ctx, token, lane, number):
        witness("turn", "ordered", token, lane, number)
        if number % 4 == 0 and ctx.attempt == 1:
            start(ctx, token)
            raise RuntimeError("as planned")
        work_within(1, f"ordered {lane}", ctx, token, 0.05)

    @job
    def latest(self, ctx, token, lane, number):
        work_within(1, f"latest {lane}", ctx, token, 0.2)
        witness("caught up", lane, number)

    @job
    def sole(self, ctx, token):
        """All producers give it the same key."""
        work_within(1, "sole", ctx, token, 0.2)

    @job
    def patient(self, ctx, token, due):
        if time.time() < due:
            witness("wrong", "patient", token)
        if not flag(token).exists():
            flag(token).touch()
            raise RuntimeError("as planned") if PLANT else Later(0.1)
        work(ctx, token)
        flag(token).unlink(missing_ok=True)

    @job
    @periodic(0.5)
    @queued
    @then("handed_on")
    def handed(self, ctx):
        """Its chain outlasts its period, so `overlap` must skip slots."""
        work_within(1, "handed", ctx, ctx.scheduled_at.timestamp(), 0.3)
        return {"token": ctx.scheduled_at.timestamp()}

    @job
    def handed_on(self, ctx, token):
        if ctx.scheduled_at.timestamp() != token or ctx.since >= ctx.scheduled_at:
            witness("wrong", "handed_on", token)
        work_within(1, "handed", ctx, token, 0.3)

    @job
    @cron("0 0 * * *", tz="UTC")
    @queued
    def nightly(self, ctx):
        """Each backfill takes days of one week."""
        token, lane = ctx.scheduled_at.timestamp(), f"{ctx.scheduled_at:week %V of %G}"
        if ctx.scheduled_at - ctx.since != timedelta(days=1) and token < time.time() - 86400:
            witness("wrong", "nightly", token)
        witness("turn", "nightly", token, lane, token)
        work_within(1, lane, ctx, token, 0.05)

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
    def mended(self, ctx, token):
        """It fails until the steward retries it. The piece that had succeeded must not start again."""
        results = ctx.gather("piece", ({"token": f"{token}/{n}"} for n in range(2)))
        witness("done" if results == [f"{token}/0", f"{token}/1"] else "wrong", "mended", token)

    @job
    def piece(self, ctx, token):
        if token.endswith("/0") and not flag(f"mended-{token.removesuffix('/0')}").exists():
            raise Fail("as planned")
        work(ctx, token)
        return token

    @job
    def abandoned(self, ctx, token):
        """Its children cancel it, and are "stuck" unless that cancels them too."""
        ctx.gather("deserter", ({"token": f"{token}/{n}", "parent": ctx.job_id} for n in range(2)))
        witness("wrong", "abandoned", token)

    @job
    def deserter(self, ctx, token, parent):
        self.caller.jobs.cancel(parent)
        ctx.wait_for("nothing")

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
        ctx.log.warning("said %s", "something else" if PLANT else token)
        work(ctx, token)

    @job
    def poison(self, ctx, token):
        start(ctx, token)
        ctx.progress(1, 2)
        ctx.log.warning("last words")
        time.sleep(0.4)
        with suppress(StoreError):
            if has_last_words(self.caller.store, ctx.job_id):
                witness("last words", token)
        witness("poisoned", PROCESS)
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

"""What the soak's daemons run. No job here fails for good, since failed jobs are never pruned.

A handler whose records are large makes at least 3 a second, so that its history is full within 6 minutes.
"""

import itertools
import os
import queue
import time
from pathlib import Path

from runner import (
    Item,
    Runner,
    after,
    cron,
    first_run,
    limit,
    on,
    on_failure,
    periodic,
    populate,
    process,
    queued,
    repeat,
    retry,
    then,
    thread,
    timeout,
    trigger,
    watch,
)


class Busy(Runner):
    def __init__(self):
        self.inbox = queue.Queue()
        self.numbers = itertools.count(time.time_ns())  # no other process has had these
        self.errors = 0

    @first_run
    @periodic("20ms")
    @then("step")
    def tick(self, partial):
        for _ in range(3):
            self.inbox.put({"number": next(self.numbers)})
        return {"number": next(self.numbers)}

    @cron("* * * * *")
    @thread
    def command(self, ctx):
        ctx.sh("true")

    @on("step")
    @thread
    async def step(self, number, ctx):
        await ctx.sleep(0.001)

    @trigger("inbox")
    @retry(1, delay=0.001)
    def flaky(self, number, ctx):
        if number % 10 == 0:
            ballast = [0] * 100_000
            raise ValueError(f"{number} failed, holding {len(ballast)} values")

    @repeat(delay="10ms")
    def spin(self, turn=0):
        return {"turn": turn + 1, f"key_{turn}": None}

    @repeat(delay="100ms", per_process=True)
    def carried(self, turn=0):
        """The reloaded command has this loop too, and hands it from child to child."""
        return {"turn": turn + 1}

    @populate("item", delay="200ms")
    def fetch(self):
        return (Item(number, priority=number % 3) for number in range(150))

    @on("item")
    @limit(4)
    def item(self, item):
        if item == 13:
            raise KeyError(item)

    @periodic("100ms")
    @thread
    def produce(self):
        self.caller.enqueue_many("job", ({"number": next(self.numbers)} for _ in range(30)))

    @on("job")
    @retry(1, delay=0.01)
    def job(self, number, ctx):
        if number % 50 == 0 and ctx.attempt == 1:
            raise OSError(number)
        return number

    @periodic("200ms")
    def drop(self):
        Path("inbox", f"{next(self.numbers)}.txt").write_text("x")

    @watch("inbox", settle="50ms")
    def take(self, path):
        path.unlink()

    @periodic("200ms")
    @thread
    @timeout("20ms")
    def hang(self, ctx):
        ctx.sleep(10)

    @periodic(2, per_process=True)
    @thread
    @process
    def elsewhere(self):
        return os.getpid()

    @on_failure
    def count(self, error):
        self.errors += 1


class Flows(Runner):
    """Every key, limit value and schedule name is new, so whatever is kept for one adds up."""

    @periodic("100ms")
    @queued
    @then("extract")
    def begin(self, ctx):
        name = str(ctx.scheduled_at.timestamp())
        self.caller.using(key=name, replace=True, meta={"name": name}).enqueue("signup", user=name)
        unwanted = self.caller.using(delay="1h").enqueue(Flows.on_report, name=name * 200)
        self.caller.jobs.cancel(unwanted.id)
        return {"name": name}

    @on("extract")
    def orders(self, name):
        return name

    @on("extract")
    async def visits(self, name):
        return name

    @after("extract")
    def publish(self, name, results):
        return results

    def on_signup(self, user, ctx):
        ctx.step(str.upper, user)
        ctx.wait("50ms")
        ctx.gather("resize", ({"user": user, "parent": ctx.job_id} for _ in range(3)))
        return ctx.wait_for("resized")  # two messages stay unread

    @limit(1, rate="20/s", per="user")
    def on_resize(self, user, parent, ctx):
        ctx.progress(1, 1)
        ctx.log.warning("resized for %s", user)
        self.caller.jobs.send(parent, "resized", True)

    @periodic("250ms")
    @thread
    def reschedule(self):
        schedules, name = self.caller.schedules, str(time.time_ns())
        schedules.set(name, "report", every=1, args={"name": name})
        for old in schedules.list()[:-20]:
            schedules.delete(old.name)

    def on_report(self, name): ...

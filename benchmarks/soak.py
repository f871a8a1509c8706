"""Runs one daemon with every kind of source, and checks that what it holds levels off. Linux only."""

import argparse
import itertools
import logging
import os
import queue
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

from runner import (
    Item,
    PeriodicCaller,
    Runner,
    cron,
    first_run,
    limit,
    on,
    on_failure,
    periodic,
    populate,
    process,
    repeat,
    retry,
    then,
    thread,
    timeout,
    trigger,
    watch,
)

#: How much the last third's median may exceed the middle third's: a factor, and an amount.
ALLOWED = {"memory MiB": (1.05, 2), "threads": (1.1, 5), "descriptors": (1.1, 5), "store MiB": (1.1, 2)}


class Busy(Runner):
    def __init__(self):
        self.inbox = queue.Queue()
        self.numbers = itertools.count()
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
        self.caller.enqueue_many("job", ({"number": next(self.numbers)} for _ in range(40)))

    @on("job")
    @retry(1, delay=0.01)
    def job(self, number, ctx):
        if number % 200 == 0 and ctx.attempt == 1:
            raise OSError(number)
        return number

    @periodic("200ms")
    def drop(self):
        Path("inbox", f"{next(self.numbers)}.txt").write_text("x")

    @watch("inbox", settle="50ms")
    def take(self, path):
        path.unlink()

    @periodic("500ms")
    @thread
    @timeout("20ms")
    def hang(self, ctx):
        ctx.sleep(10)

    @periodic(2)
    @thread
    @process
    def elsewhere(self):
        return os.getpid()

    @on_failure
    def count(self, error):
        self.errors += 1


def sample(caller):
    return {
        "runs": sum(status.executed for status in caller.status().values()),
        "memory MiB": int(Path("/proc/self/statm").read_text().split()[1])
        * os.sysconf("SC_PAGE_SIZE")
        / 2**20,
        "threads": threading.active_count(),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "store MiB": sum(path.stat().st_size for path in Path().glob("state.db*")) / 2**20,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    seconds = parser.parse_args().minutes * 60
    logging.getLogger("runner").setLevel(logging.ERROR)
    samples, busy = [], Busy()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.mkdir("inbox")
        with PeriodicCaller(busy, store="state.db").start() as caller:
            for number in range(1, 61):
                time.sleep(seconds / 60)
                samples.append(sample(caller))
                if number % 5 == 0:
                    print(
                        ", ".join(f"{name} {value:,.0f}" for name, value in samples[-1].items()), flush=True
                    )
            idle = [name for name, status in caller.status().items() if not status.executed]
    print(f"{samples[-1]['runs']:,} runs, {busy.errors:,} errors reported")
    faults = [f"{name} never ran" for name in idle]
    for name, (factor, amount) in ALLOWED.items():
        middle, last = (statistics.median(each[name] for each in samples[at : at + 20]) for at in (20, 40))
        print(f"{name}: {middle:.1f} in the middle third, {last:.1f} in the last")
        if last > middle * factor + amount:
            faults.append(f"{name} keeps growing")
    sys.exit("; ".join(faults) or 0)


if __name__ == "__main__":
    main()

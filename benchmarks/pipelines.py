"""Chains, triggers, items, files and processes."""

import queue
import tempfile
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.measure import Row, against, check, runner_class, timed
from runner import Caller, PeriodicCaller, Runner, Stop, on, populate, process, then, thread, trigger, watch

STEPS = 10
VALUES = 50_000


def chain_class():
    def make(number):
        def step(self, total):
            return {"total": total + 1}

        return on(f"step_{number}")(then(f"step_{number + 1}")(step) if number < STEPS - 1 else step)

    return runner_class(STEPS, make)


def chain_steps(calls=3000):
    with Caller(chain_class()) as caller:
        seconds = timed(lambda: [caller.run("step_0", total=0) for _ in range(calls)], calls * STEPS)
        check(all(status.executed == calls for status in caller.status().values()), "chain steps")
    return seconds


def bare_steps(calls=3000):
    instance = chain_class()()
    steps = [getattr(instance, f"handler_{number}") for number in range(STEPS)]

    def chain(arguments):
        for step in steps:
            arguments = {**arguments, **step(arguments["total"])}
        return arguments["total"]

    return timed(
        lambda: check(all(chain({"total": 0}) == STEPS for _ in range(calls)), "steps"), calls * STEPS
    )


def filled_queue():
    values = queue.Queue()
    for number in range(VALUES):
        values.put(number)
    return values


def triggered(make_feed):
    seen = []

    class Consumer(Runner):
        @trigger(make_feed())
        def take(self, event):
            seen.append(event)
            if len(seen) == VALUES:
                self.caller.stop()

    seconds = timed(PeriodicCaller(Consumer).run, VALUES)
    check(seen == list(range(VALUES)), "triggered values")
    return seconds


def bare_queue():
    values, seen = filled_queue(), []
    return timed(lambda: [(seen.append(values.get()), values.task_done()) for _ in range(VALUES)], VALUES)


def bare_generator():
    seen = []
    return timed(lambda: [seen.append(value) for value in (number for number in range(VALUES))], VALUES)


def items(count=VALUES):
    class Feeder(Runner):
        total = 0

        @populate("work")
        def fetch(self):
            yield from range(count)
            raise Stop

        def on_work(self, item):
            self.total += item

    feeder = Feeder()
    with PeriodicCaller(feeder) as caller:
        seconds = timed(lambda: caller.start().wait(), count)
    check(feeder.total == sum(range(count)), "items")
    return seconds


def pooled_items():
    with ThreadPoolExecutor(10) as pool:
        return timed(lambda: check(sum(pool.map(abs, range(VALUES))) == sum(range(VALUES)), "items"), VALUES)


def peak_memory(action):
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def dropped_files(count):
    """Processor time, since the clock's would mostly be the wait for files to be still."""
    seen, all_in, settle = [], threading.Event(), 0.2
    with tempfile.TemporaryDirectory() as folder:

        class Inbox(Runner):
            @watch(folder, settle=settle)
            def take(self, path):
                seen.append(path.name)
                if len(seen) == count:
                    all_in.set()

        def drop():
            for number in range(count):
                Path(folder, f"{number}.txt").write_text("x")
            check(all_in.wait(300), f"{len(seen)} of {count} files came")

        with PeriodicCaller(Inbox).start():
            time.sleep(0.3)
            began = time.process_time()
            drop()
            time.sleep(2.5)  # for any second delivery to show
            seconds = time.process_time() - began
    check(len(seen) == len(set(seen)) == count, "each file once")
    return seconds / count


class Cruncher(Runner):
    @on("crunch")
    @thread
    @process
    def crunch(self, count):
        return sum(number * number for number in range(count))


def crunch(caller, runs, count=15_000_000):
    def together():
        futures = [caller.run("crunch", count=count)[0] for _ in range(runs)]
        check(all(each.result() == (count - 1) * count * (2 * count - 1) // 6 for each in futures), "sums")

    return timed(together)


def rows():
    yield against("a chain step", chain_steps, {"a bare loop": bare_steps})
    yield against(
        "a trigger's value, from a queue", partial(triggered, filled_queue), {"a bare loop": bare_queue}
    )
    generated = partial(triggered, lambda: (number for number in range(VALUES)))
    yield against("a trigger's value, from a generator", generated, {"a bare loop": bare_generator}, 3)
    yield against("an item, on 10 workers", items, {"`ThreadPoolExecutor.map`": pooled_items})
    large, small = (peak_memory(partial(items, count)) for count in (1_000_000, 100_000))
    yield Row("peak memory for 1,000,000 items", large, "100,000 items", small, "bytes")
    fewer = {"1,000 files": partial(dropped_files, 1000)}
    yield against("processor time for each of 10,000 files", partial(dropped_files, 10_000), fewer, 3)
    with Caller(Cruncher) as caller:
        crunch(caller, 2, 1_000_000)  # starts the children
        one = {"one run": partial(crunch, caller, 1)}
        yield against("two CPU-bound `@process` runs", partial(crunch, caller, 2), one, 3)
        yield against(
            "an empty `@process` run", lambda: sum(crunch(caller, 1, 1) for _ in range(200)) / 200, {}
        )

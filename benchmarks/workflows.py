"""Workflows."""

import logging
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import server
from benchmarks.measure import against, check, timed
from runner import PeriodicCaller, Runner


def double(n: int) -> int:
    return 2 * n


class Flows(Runner):
    def __init__(self):
        self.returns = threading.Semaphore(0)

    def on_steps(self, steps: int, ctx):
        total = sum(ctx.step(double, n) for n in range(steps))
        self.returns.release()
        return total

    def on_child(self, n: int):
        return double(n)

    def on_fan(self, children: int, ctx):
        total = sum(ctx.gather("child", ({"n": n} for n in range(children))))
        self.returns.release()
        return total


@contextmanager
def new_store(kind):
    if kind == "PostgreSQL":
        with server.new_database() as url:
            yield url
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield str(Path(folder, "state.db"))


def with_runner(kind, tag, size, flows):
    """Seconds from the first enqueue until all have ended, on a worker that is already up."""
    name = "children" if tag == "fan" else "steps"
    runner = Flows()
    with new_store(kind) as store, PeriodicCaller(runner, store=store, workers=32, graceful=False) as caller:

        def run(size, flows):
            caller.enqueue_many(tag, [{name: size}] * flows)
            for _ in range(flows):
                runner.returns.acquire()
            while caller.jobs.count("running"):
                time.sleep(0.001)

        caller.start()
        run(2, 32)
        caller.jobs.purge()
        took = timed(partial(run, size, flows))
        results = [job.result for job in caller.jobs.list(handler=f"Flows.on_{tag}", limit=flows)]
        check(results == [size * (size - 1)] * flows, "every workflow's result")
        return took


def with_dbos(kind, tag, size, flows):
    """Workflows are started directly, which is quicker than through a queue, as that is polled."""
    from dbos import DBOS

    with new_store(kind) as store:
        DBOS.destroy(destroy_registry=True)
        url = store if kind == "PostgreSQL" else f"sqlite:///{store}"
        DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
        logging.getLogger("dbos").setLevel(logging.ERROR)
        step = DBOS.step(name="double")(lambda n: 2 * n)
        child = DBOS.workflow(name="child")(lambda n: 2 * n)

        @DBOS.workflow(name="steps")
        def steps(size):
            return sum(step(n) for n in range(size))

        @DBOS.workflow(name="fan")
        def fan(size):
            handles = [DBOS.start_workflow(child, n) for n in range(size)]
            return sum(handle.get_result() for handle in handles)

        def run(size, flows):
            handles = [DBOS.start_workflow(fan if tag == "fan" else steps, size) for _ in range(flows)]
            check([each.get_result() for each in handles] == [size * (size - 1)] * flows, "DBOS's results")

        DBOS.launch()
        try:
            run(2, 8)
            return timed(partial(run, size, flows))
        finally:
            DBOS.destroy(destroy_registry=True)


def compared(work, kind, tag, size, flows, per, target, small):
    return against(
        f"{work}, {kind}",
        lambda: with_runner(kind, tag, size, flows) / per,
        {"DBOS": lambda: with_dbos(kind, tag, size, flows) / per},
        rounds=1 if small else 3,
        pick=median,
        target=None if small else target,
    )


def step(kind, target, small):
    size = 50 if small else 1000
    return compared(
        f"a stored step, in one workflow of {size:,}", kind, "steps", size, 1, size, target, small
    )


def many(kind, target, small):
    flows = 20 if small else 500
    return compared(f"each of {flows} workflows of 5 steps", kind, "steps", 5, flows, flows, target, small)


def fan_out(kind, target, small):
    size = 50 if small else 1000
    return compared(f"fan out to {size:,} children and join", kind, "fan", size, 1, 1, target, small)


ROWS = {
    "step_sqlite": partial(step, "SQLite", 5),
    "step_postgres": partial(step, "PostgreSQL", 2),
    "many_sqlite": partial(many, "SQLite", 20),
    "many_postgres": partial(many, "PostgreSQL", 5),
    "fan_out_sqlite": partial(fan_out, "SQLite", 30),
    "fan_out_postgres": partial(fan_out, "PostgreSQL", 30),
}

"""Growth: the cost of each, at ten times the size."""

import io
import json
import tempfile
import time
from contextlib import redirect_stdout, suppress
from functools import partial

from benchmarks import jobs, schedules, startup
from benchmarks.measure import Row, against, check, timed
from runner import Caller
from runner.cli import main
from runner.stores.records import Demand, RunRecord

MILLION = 1_000_000
HANDLERS = 1000


def runner_files(count):
    with tempfile.TemporaryDirectory() as folder:
        startup.make_runners(folder, count)
        return startup.process(folder, startup.RUNNER, "run", "--tag", "greet", prints="hello")() / count


def registered(count):
    return schedules.seconds_of(schedules.register_runner, count) / count


def status(path):
    """The command's own entry point, without the start-up that would hide any growth."""
    with redirect_stdout(io.StringIO()) as out, suppress(SystemExit):
        main(["status", "--store", str(path), "--json"])
    return json.loads(out.getvalue())


def filled_store_costs(rows):
    """What a look and a claim cost, with that many jobs and as many runs stored."""
    with jobs.new_file() as path, Caller(jobs.Tasks, store=path) as caller:
        store, now = caller.store, time.time()
        caller.enqueue_many("note", ({"value": number} for number in range(rows)))
        peer = store.members.join("{}")
        for start in range(0, rows, 10_000):
            names = (
                (number, f"Bench.handler_{number % HANDLERS}") for number in range(start, start + 10_000)
            )
            runs = [
                RunRecord(
                    f"{number:020x}", name, name, "schedule", "succeeded", now - rows + number, None, now, 1
                )
                for number, name in names
            ]
            store.history.record(peer, runs)
        demand = Demand(frozenset({"Tasks.on_note"}), None, 10, 10)
        claim = against(
            "", partial(timed, lambda: check(store.jobs.exchange(peer, [], demand).claims, "")), {}, 21
        )
        store.members.leave(peer)
        listed = HANDLERS + 1  # the one that has only jobs too
        looks = {
            "`status`, 1,000 handlers": lambda: check(len(status(path)["handlers"]) == listed, "status"),
            "`jobs.list()`": lambda: check(len(caller.jobs.list()) == 100, "listed jobs"),
            "`history`": lambda: check(len(store.history.find()) == 100, "history"),
        }
        costs = {name: against("", partial(timed, look), {}).ours for name, look in looks.items()}
        return {**costs, "a claim": claim.ours}


def tenfold(work, measure, size, rounds=3):
    return against(
        work.format(10 * size), partial(measure, 10 * size), {f"of {size:,}": partial(measure, size)}, rounds
    )


def rows():
    yield tenfold("`runner run`, each of {:,} files", runner_files, 1000)
    yield tenfold("registering each of {:,} handlers", registered, 10_000)
    yield tenfold("`enqueue_many`, each of {:,} jobs", jobs.enqueue_many_runner, 100_000)
    yield tenfold("draining each of {:,} jobs", partial(jobs.drain_runner, 4), 50_000)
    large, small = filled_store_costs(MILLION), filled_store_costs(MILLION // 10)
    for name, seconds in large.items():
        yield Row(f"{name}, with 1,000,000 jobs and runs", seconds, "with 100,000", small[name])

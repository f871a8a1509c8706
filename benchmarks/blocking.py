"""Jobs that block for 20 ms, on PostgreSQL."""

import statistics
import time
from functools import partial

from benchmarks import server
from benchmarks.jobs import SPAWN, Tasks
from benchmarks.measure import against, check, timed
from runner import Caller

WORKERS = 10
SECONDS = 0.02


def work(url, everyone):
    with Caller(Tasks(lambda _: time.sleep(SECONDS)), store=url, workers=WORKERS) as caller:
        caller.store.migrate()
        everyone.wait()
        caller.work(drain=True)
        everyone.wait()


def drain(processes, count):
    everyone = SPAWN.Barrier(processes + 1, timeout=300)
    with server.new_database() as url, Caller(Tasks, store=url) as caller:
        caller.enqueue_many("note", ({"value": number} for number in range(count)))
        workers = [SPAWN.Process(target=work, args=(url, everyone)) for _ in range(processes)]
        for worker in workers:
            worker.start()
        everyone.wait()
        seconds = timed(everyone.wait, count)
        for worker in workers:
            worker.join()
        check(caller.jobs.counts()["succeeded"] == count, "blocking jobs")
    return seconds


def row(processes, small):
    each, rounds = (50, 1) if small else (2000, 3)
    what = f"a job that waits 20 ms, {processes} process{'es' * (processes > 1)} of {WORKERS} threads"
    ideal = {"no overhead": lambda: SECONDS / WORKERS / processes}
    ours = partial(drain, processes, each * processes)
    return against(what, ours, ideal, rounds, statistics.median, target=0.85)


ROWS = {str(processes): partial(row, processes) for processes in (1, 2, 4, 8)}

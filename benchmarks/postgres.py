"""Jobs on PostgreSQL."""

import asyncio
import sys
import time
from functools import partial
from pathlib import Path

import procrastinate

from benchmarks.jobs import SPAWN, Tasks, from_threads
from benchmarks.measure import Row, against, check, timed
from runner import Caller

WORKERS = 10


def drain_runner(server, count=20_000):
    tasks = Tasks()
    with Caller(tasks, store=server.new_database(), workers=WORKERS) as caller:
        caller.enqueue_many("note", ({"value": number} for number in range(count)))
        seconds = timed(partial(caller.work, drain=True), count)
        check(len(tasks.seen) == caller.jobs.counts()["succeeded"] == count, "drained jobs")
    return seconds


def drain_procrastinate(server, count=2000):
    app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=server.new_database()))
    seen = []

    @app.task(name="note")
    async def note(value):  # a coroutine, since it runs those quickest
        seen.append(value)

    async def drain():
        async with app.open_async():
            await app.schema_manager.apply_schema_async()
            await note.batch_defer_async(*({"value": number} for number in range(count)))
            began = time.perf_counter()
            await app.run_worker_async(concurrency=WORKERS, wait=False, install_signal_handlers=False)
            return time.perf_counter() - began

    seconds = asyncio.run(drain())
    check(len(seen) == count, "procrastinate's drained jobs")
    return seconds / count


def work_slow_jobs(url, everyone):
    with Caller(Tasks(lambda _: time.sleep(0.02)), store=url, workers=WORKERS) as caller:
        caller.jobs.counts()
        everyone.wait()
        caller.work(drain=True)
        everyone.wait()


def slow_jobs(server, processes):
    url, count, everyone = server.new_database(), 2000 * processes, SPAWN.Barrier(processes + 1, timeout=300)
    with Caller(Tasks, store=url) as caller:
        caller.enqueue_many("note", ({"value": number} for number in range(count)))
        workers = [SPAWN.Process(target=work_slow_jobs, args=(url, everyone)) for _ in range(processes)]
        for worker in workers:
            worker.start()
        everyone.wait()
        seconds = timed(everyone.wait, count)
        for worker in workers:
            worker.join()
        check(caller.jobs.counts()["succeeded"] == count, "slow jobs")
    return seconds


def enqueue(server, count=2000):
    with Caller(Tasks, store=server.new_database()) as caller:
        caller.jobs.counts()
        seconds = from_threads(1, count, lambda number: caller.enqueue("note", value=number))
        check(caller.jobs.counts()["queued"] == count, "enqueued jobs")
    return seconds


def rows():
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from postgres_server import PostgresServer, find_programs

    if find_programs() is None:
        print("Skipped: this machine has no PostgreSQL server program.", file=sys.stderr)
        return
    server = PostgresServer()
    try:
        theirs = {"procrastinate": partial(drain_procrastinate, server)}
        yield against(
            "draining a no-op job on PostgreSQL", partial(drain_runner, server), theirs, 3, charted=True
        )
        yield against("one `enqueue`", partial(enqueue, server), {}, 3)
        for processes in (1, 2, 4, 8):
            work = f"a job that waits 20 ms, {processes} process{'es' * (processes > 1)} of {WORKERS} threads"
            yield Row(work, slow_jobs(server, processes), "no overhead", 0.02 / WORKERS / processes)
    finally:
        server.stop()

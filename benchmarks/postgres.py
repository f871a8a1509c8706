"""Jobs on PostgreSQL."""

import asyncio
import time
from functools import partial

import procrastinate

from benchmarks.jobs import Tasks, from_threads
from benchmarks.measure import against, check, timed
from benchmarks.server import postgres_server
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


def enqueue(server, count=2000):
    with Caller(Tasks, store=server.new_database()) as caller:
        caller.enqueue("note", value=0)  # makes the tables
        seconds = from_threads(1, count, lambda number: caller.enqueue("note", value=number))
        check(caller.jobs.counts()["queued"] == count + 1, "enqueued jobs")
    return seconds


def rows():
    server = postgres_server()
    theirs = {"procrastinate": partial(drain_procrastinate, server)}
    yield against(
        "draining a no-op job on PostgreSQL", partial(drain_runner, server), theirs, 3, charted=True
    )
    yield against("one `enqueue`", partial(enqueue, server), {}, 3)

"""Coroutine jobs."""

import asyncio
import json
import statistics
import time
from datetime import timedelta
from functools import partial

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager

from benchmarks import jobs, server
from benchmarks.measure import against, check, timed
from runner import Caller, Runner

#: How many of ours may run at once. pgqueuer is quickest with no bound, so it has none.
COROUTINES = 10_000
#: pgqueuer is judged by the best of these: the size of a batch, and whether it has a pool of connections.
PGQUEUER_SETTINGS = [(200, False), (200, True), (1000, False), (1000, True)]


class Tasks(Runner):
    def __init__(self, wait):
        self.seen = []
        self._wait = wait

    async def on_note(self, value):
        if self._wait:
            await asyncio.sleep(self._wait)
        self.seen.append(value)


def drain_runner(new_store, count, wait=0):
    tasks = Tasks(wait)
    with new_store() as store, Caller(tasks, store=store, coroutines=COROUTINES) as caller:
        caller.enqueue_many("note", ({"value": number} for number in range(count)))
        if new_store is server.new_database:
            server.settle(store)
        seconds = timed(partial(caller.work, drain=True), count)
        check(sorted(tasks.seen) == list(range(count)), "each job, once")
        check(caller.jobs.counts()["succeeded"] == count, "stored outcomes")
    return seconds


def drain_pgqueuer(count, wait, batch, pooled):
    """Its default tables are all logged, so a claim and an outcome are as durable as ours."""
    seen = []

    async def drain(url, connection):
        queries = Queries(AsyncpgPoolDriver(connection) if pooled else AsyncpgDriver(connection))
        await queries.install()
        payloads = [json.dumps({"value": number}).encode() for number in range(count)]
        await queries.enqueue(["note"] * count, payloads, [0] * count)
        server.settle(url)
        manager = QueueManager(queries)

        @manager.entrypoint("note")
        async def note(job):
            if wait:
                await asyncio.sleep(wait)
            seen.append(json.loads(job.payload)["value"])
            if len(seen) == count:  # sooner than its drain mode, which polls
                manager.shutdown.set()

        began = time.perf_counter()
        await manager.run(batch_size=batch, log_aggregation_interval=timedelta(0))
        seconds = time.perf_counter() - began
        stored = await connection.fetchval("SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'")
        check(sorted(seen) == list(range(count)) and stored == count, "pgqueuer's jobs and outcomes")
        return seconds / count

    async def connected(url):
        connection = await (
            asyncpg.create_pool(url, min_size=4, max_size=4) if pooled else asyncpg.connect(url)
        )
        try:
            return await drain(url, connection)
        finally:
            await connection.close()

    with server.new_database() as url:
        return uvloop.run(connected(url))


def against_pgqueuer(work, wait, target, small):
    count, rounds = (200, 1) if small else (20_000, 5)
    peers = {
        f"pgqueuer, batches of {batch:,}{', pooled' * pooled}": partial(
            drain_pgqueuer, count, wait, batch, pooled
        )
        for batch, pooled in PGQUEUER_SETTINGS
    }
    ours = partial(drain_runner, server.new_database, count, wait)
    return against(work, ours, peers, rounds, statistics.median, charted=True, target=target)


def against_plain_jobs(small):
    count, rounds = (200, 1) if small else (50_000, 5)
    peers = {f"plain jobs, workers={n}": partial(jobs.drain_runner, n, count) for n in (1, 4)}
    ours = partial(drain_runner, jobs.new_file, count)
    return against(
        "draining a no-op coroutine job on SQLite", ours, peers, rounds, statistics.median, target=0.5
    )


ROWS = {
    "postgres": partial(against_pgqueuer, "draining a no-op coroutine job on PostgreSQL", 0, 1.5),
    "waiting": partial(against_pgqueuer, "each of 20,000 coroutine jobs that wait 200 ms", 0.2, 2),
    "sqlite": against_plain_jobs,
}

"""PostgreSQL with many worker processes, at a distance, and over millions of jobs."""

import argparse
import itertools
import multiprocessing
import statistics
import sys
import time
from contextlib import contextmanager
from functools import partial

import psycopg

from benchmarks import server
from benchmarks.measure import check, show, timed
from benchmarks.relay import delayed
from runner import Caller, PeriodicCaller, Runner, limit

SPAWN = multiprocessing.get_context("spawn")
THREADS, BLOCKS, KEYS = 10, 0.02, 1000
#: In the long run, the producer keeps about this many jobs queued.
BACKLOG = 50_000
#: For the last three tenths: the rate against the second to fourth, and the size against the three before.
LEAST_RATE, MOST_SIZE = 0.8, 1.25

_TABLE = """SELECT pg_total_relation_size(relid), autovacuum_count + vacuum_count
    FROM pg_stat_user_tables WHERE relname = 'jobs'"""


class Tasks(Runner):
    def __init__(self):
        self.seen = []

    def on_quick(self, value):
        self.seen.append(value)

    @limit(1, per="customer")
    def on_limited(self, value, customer):
        self.seen.append(value)

    def on_blocking(self, value):
        time.sleep(BLOCKS)
        self.seen.append(value)


def work(url, number, counts, sums, ready, is_over):
    """One worker process. It tells how many jobs it has run, and the sum of their values."""
    tasks = Tasks()
    with PeriodicCaller(tasks, store=url, workers=THREADS, graceful=False).start():
        ready.wait()
        while not is_over.value:
            time.sleep(0.02)
            values = tasks.seen[:]
            del tasks.seen[: len(values)]
            sums[number] += sum(values)
            counts[number] += len(values)


class Fleet:
    """Worker processes that are up, and a producer."""

    def __init__(self, caller, processes):
        self.caller, self.sent, self.workers = caller, 0, []
        self.counts, self.sums = SPAWN.RawArray("q", processes), SPAWN.RawArray("q", processes)

    @property
    def done(self):
        check(all(worker.is_alive() for worker in self.workers), "every worker lives")
        return sum(self.counts)

    def send(self, tag, count):
        jobs = ({"value": value} for value in range(self.sent, self.sent + count))
        if tag == "limited":
            jobs = (job | {"customer": job["value"] % KEYS} for job in jobs)
        self.sent += self.caller.enqueue_many(tag, jobs)

    def finish(self):
        while self.done < self.sent:
            time.sleep(0.005)
        check((self.done, sum(self.sums)) == (self.sent, sum(range(self.sent))), "each job, once")

    def rate(self, tag, count):
        """Jobs a second, from the commit that adds them."""
        self.send(tag, count)
        return count / timed(self.finish)


@contextmanager
def fleet(url, processes):
    ready, is_over = SPAWN.Barrier(processes + 1, timeout=120), SPAWN.RawValue("b")
    with Caller(Tasks, store=url) as caller:
        caller.store.migrate()
        made = Fleet(caller, processes)
        try:
            for number in range(processes):
                worker = SPAWN.Process(
                    target=work, args=(url, number, made.counts, made.sums, ready, is_over)
                )
                worker.start()
                made.workers.append(worker)
            ready.wait()
            yield made
        finally:
            is_over.value = True
            for worker in made.workers:
                worker.join()


def drained(url, processes, share):
    """Cells for `DRAINED`. Blocking jobs come first, as they leave the least behind."""
    with fleet(url, processes) as workers:
        blocking = workers.rate("blocking", int(2500 * processes * share))
        quick = workers.rate("quick", int(100_000 * share))
        limited = workers.rate("limited", int(40_000 * share))
    ideal = processes * THREADS / BLOCKS
    return f"{quick:,.0f}", f"{limited:,.0f}", f"{blocking:,.0f} ({blocking / ideal:.0%})"


DRAINED = ("no-op jobs a second", f"under a limit with {KEYS:,} keys", "that block for 20 ms (of the ideal)")


def table(title, *headings):
    print(f"\n### {title}\n")
    row(*headings)
    row(*["---"] * len(headings))


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def by_processes(given):
    table(f"Worker processes of {THREADS} threads", "processes", *DRAINED)
    for processes in given.processes:
        with server.new_database() as url:
            row(processes, *drained(url, processes, given.share))


def by_delay(given):
    table("Two worker processes at a distance", "delay", "a round trip", "one `enqueue`", *DRAINED)
    for milliseconds in given.delays:
        with server.new_database() as direct, delayed(direct, milliseconds / 1000) as url:
            cells = drained(url, 2, given.share)
            with psycopg.connect(url, autocommit=True) as connection, Caller(Tasks, store=url) as caller:
                calls = partial(connection.execute, "SELECT 1"), partial(caller.enqueue, "quick", value=0)
                times = [statistics.median(timed(call) for _ in range(21)) for call in calls]
            row(f"{milliseconds:g} ms", *(show(each, "s") for each in times), *cells)


def long_run(given):
    """Two workers, which prune as they go, and a producer. The server has its default settings."""
    total, rates, sizes = given.jobs, [], []
    headings = ("jobs a second", "table and indexes, at most", "jobs stored", "vacuums so far")
    table(f"A run of {total:,} jobs", "jobs done", *headings)
    with (
        server.new_database() as url,
        fleet(url, 2) as workers,
        psycopg.connect(url, autocommit=True) as connection,
    ):
        done, at = 0, time.monotonic()
        for tenth in range(1, 11):
            size = 0
            for turn in itertools.count():
                if turn % 20 == 0:
                    ((now, vacuums),) = connection.execute(_TABLE)
                    size = max(size, now)
                if workers.done >= total * tenth // 10:
                    break
                if workers.sent < total and workers.sent - workers.done < BACKLOG:
                    workers.send("quick", min(BACKLOG // 10, total - workers.sent))
                else:
                    time.sleep(0.01)
            before, began, done, at = done, at, workers.done, time.monotonic()
            rates.append((done - before) / (at - began))
            sizes.append(size)
            stored = sum(workers.caller.jobs.counts().values())
            row(f"{done:,}", f"{rates[-1]:,.0f}", show(size, "bytes"), f"{stored:,}", vacuums)
        workers.finish()
    rate = statistics.harmonic_mean(rates[-3:]) / statistics.harmonic_mean(rates[1:4])
    growth = max(sizes[-3:]) / max(sizes[4:7])
    print(f"\nTenths 8 to 10 have {rate:.2f}x the rate of 2 to 4, and {growth:.2f}x the size of 5 to 7.")
    if rate < LEAST_RATE or growth > MOST_SIZE:
        sys.exit(f"The rate must hold at {LEAST_RATE}x, and the size stay within {MOST_SIZE}x.")


PARTS = {"processes": by_processes, "delay": by_delay, "long": long_run}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    parser.add_argument("--processes", nargs="+", type=int, default=[1, 2, 4, 8, 16], metavar="N")
    parser.add_argument("--delays", nargs="+", type=float, default=[0, 1, 5], metavar="MS")
    parser.add_argument("--share", type=float, default=1, help="of the usual jobs, for processes and delay")
    parser.add_argument("--jobs", type=int, default=10_000_000, help="in the long run (default: 10 million)")
    given = parser.parse_args()
    if min(given.processes) < 1 or min(given.delays) < 0 or given.share < 0.001 or given.jobs < 10 * BACKLOG:
        parser.error(
            f"expected 1 or more processes, delays from 0, a share from 0.001 and {10 * BACKLOG} jobs"
        )
    try:
        with server.skipped_if_missing():
            for name in given.only:
                PARTS[name](given)
    finally:
        server.stop()


if __name__ == "__main__":
    main()

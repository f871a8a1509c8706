"""Jobs under `@limit(per=)`, and beside a crowd that waits."""

import sqlite3
import statistics
import time
from contextlib import closing, contextmanager
from functools import partial

from benchmarks import jobs, server
from benchmarks.measure import against, check, timed
from runner import Caller, PeriodicCaller, Runner, limit
from runner.stores.records import Demand, JobLimit, Outcome

KEYS = 1000


class Tasks(Runner):
    def __init__(self):
        self.seen = []

    def on_plain(self, customer, value):
        self.seen.append(value)

    @limit(1, per="customer")
    def on_limited(self, customer, value):
        self.seen.append(value)

    def on_ask(self, ctx):
        return ctx.wait_for("go")


def hold_at_limit(caller, count):
    """Park jobs behind one that waits for a retry, as another worker would have."""
    caller.enqueue_many("limited", ({"customer": -1, "value": 0} for _ in range(count + 1)))
    store, name = caller.store, "Tasks.on_limited"
    member = store.members.join("{}")
    demand = Demand(frozenset([name]), None, 2, 2, limits={name: JobLimit(1, per="customer")})
    (first,) = store.jobs.exchange(member, [], demand).claims
    while store.jobs.exchange(member, [Outcome(first.id, 1, "retry", delay=3600)], demand).next_in == 0:
        pass
    store.members.leave(member)


def drain(new_store, tag, count, held=0):
    tasks = Tasks()
    with new_store() as store, Caller(tasks, store=store, workers=4) as caller:
        if held:
            hold_at_limit(caller, held)
        caller.enqueue_many(tag, ({"customer": n % KEYS, "value": n} for n in range(count)))
        if new_store is server.new_database:
            server.settle(store, vacuum=True)
        seconds = timed(partial(caller.work, drain=True), count)
        check(sorted(tasks.seen) == list(range(count)), "each job, once")
    return seconds


def under_a_limit(database, new_store, small):
    count, rounds = (200, 1) if small else (20_000, 5)
    ours, peer = (partial(drain, new_store, tag, count) for tag in ("limited", "plain"))
    work = f"draining a job under a limit with {KEYS:,} keys, on {database}"
    return against(work, ours, {"no limit": peer}, rounds, statistics.median, target=0.4)


def past_a_crowd(database, new_store, small):
    count, held, rounds = (200, 200, 1) if small else (20_000, 100_000, 9)
    ours, peer = (partial(drain, new_store, "limited", count, each) for each in (held, 0))
    work = f"the same with {held:,} jobs held at one key's limit, on {database}"
    return against(work, ours, {"none held": peer}, rounds, statistics.median, target=1)


def copy_the_workflow(store, count):
    """Give the store's one job, and its steps, copies with the ids up to `count`."""
    if is_postgres := isinstance(store, str):
        import psycopg

        from runner.stores.postgres.schema import SCHEMA

        connection = psycopg.connect(store, options=f"-c search_path={SCHEMA}")
    else:
        connection = sqlite3.connect(store)
    numbers = f"WITH RECURSIVE n (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM n WHERE n < {count})"
    with closing(connection):
        for table in ("jobs", "steps"):
            first, *rest = (each[0] for each in connection.execute(f"SELECT * FROM {table}").description)
            rest = ", ".join(name for name in rest if name != "route")
            copies = f"SELECT n, {rest} FROM n, {table}"
            connection.execute(f"{numbers} INSERT INTO {table} ({first}, {rest}) {copies}")
        if is_postgres:
            connection.execute(f"SELECT setval(pg_get_serial_sequence('jobs', 'id'), {count})")
        connection.commit()


@contextmanager
def with_and_without_waiting(new_store, count):
    """Two stores. In the first, one workflow waits for real, and its rows are copied."""
    with new_store() as crowded, new_store() as empty:
        with Caller(Tasks, store=crowded) as caller, Caller(Tasks, store=empty) as other:
            other.store.migrate()
            caller.enqueue("ask")
            caller.work(drain=True)
            copy_the_workflow(crowded, count)
            check(caller.jobs.count("waiting") == count, "the waiting workflows")
        yield crowded, empty


def beside_waiting(database, new_store, small):
    waiting, count, rounds = (2000, 200, 1) if small else (1_000_000, 20_000, 9)

    def one_round(store):
        """From the worker's start to its end."""
        with Caller(tasks := Tasks(), store=store, workers=4) as caller:
            caller.enqueue_many("plain", ({"customer": 0, "value": n} for n in range(count)))
            if new_store is server.new_database:
                server.settle(store, vacuum=True)
            seconds = timed(partial(caller.work, drain=True), count)
            check(len(tasks.seen) == caller.jobs.purge() == count, "every job")
        return seconds

    with with_and_without_waiting(new_store, waiting) as stores:
        ours, peer = (partial(one_round, store) for store in stores)
        work = f"draining a job beside {waiting:,} waiting workflows, on {database}"
        return against(work, ours, {"none waiting": peer}, rounds, statistics.median, target=1)


def idle_beside_waiting(small):
    """On SQLite, where all of the cost is the worker's own. Each period holds two heartbeats."""
    waiting, seconds, rounds = (2000, 0.2, 1) if small else (1_000_000, 6, 3)

    def share(store):
        with PeriodicCaller(Tasks, store=store).start():
            time.sleep(0.3)
            began = time.process_time()
            time.sleep(seconds)
            return 100 * (time.process_time() - began) / seconds

    with with_and_without_waiting(jobs.new_file, waiting) as stores:
        ours, peer = (partial(share, store) for store in stores)
        work = f"an idle worker's share of one core, beside {waiting:,} waiting workflows"
        return against(work, ours, {"none waiting": peer}, rounds, statistics.median, unit="%", target=1)


ROWS = {
    "sqlite": partial(under_a_limit, "SQLite", jobs.new_file),
    "sqlite-held": partial(past_a_crowd, "SQLite", jobs.new_file),
    "postgres": partial(under_a_limit, "PostgreSQL", server.new_database),
    "postgres-held": partial(past_a_crowd, "PostgreSQL", server.new_database),
    "sqlite-waiting": partial(beside_waiting, "SQLite", jobs.new_file),
    "postgres-waiting": partial(beside_waiting, "PostgreSQL", server.new_database),
    "idle-waiting": idle_beside_waiting,
}

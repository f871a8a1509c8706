"""Jobs under `@limit(per=)`."""

import statistics
from functools import partial

from benchmarks import jobs, server
from benchmarks.measure import against, check, timed
from runner import Caller, Runner, limit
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
            server.settle(store)
        seconds = timed(partial(caller.work, drain=True), count)
        check(sorted(tasks.seen) == list(range(count)), "each job, once")
    return seconds


def under_a_limit(database, new_store, small):
    count, rounds = (200, 1) if small else (20_000, 5)
    ours, peer = (partial(drain, new_store, tag, count) for tag in ("limited", "plain"))
    work = f"draining a job under a limit with {KEYS:,} keys, on {database}"
    return against(work, ours, {"no limit": peer}, rounds, statistics.median, target=0.4)


def past_a_crowd(database, new_store, small):
    count, held, rounds = (200, 200, 1) if small else (20_000, 100_000, 5)
    ours, peer = (partial(drain, new_store, "limited", count, each) for each in (held, 0))
    work = f"the same with {held:,} jobs held at one key's limit, on {database}"
    return against(work, ours, {"none held": peer}, rounds, statistics.median, target=1)


ROWS = {
    "sqlite": partial(under_a_limit, "SQLite", jobs.new_file),
    "sqlite-held": partial(past_a_crowd, "SQLite", jobs.new_file),
    "postgres": partial(under_a_limit, "PostgreSQL", server.new_database),
    "postgres-held": partial(past_a_crowd, "PostgreSQL", server.new_database),
}

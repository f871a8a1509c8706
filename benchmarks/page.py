"""The page, with a million jobs and 1,000 handlers."""

import json
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from statistics import median

from benchmarks import server
from benchmarks.measure import Row, alternate, check, runner_class, timed
from runner import PeriodicCaller, cron
from runner.stores.records import Demand, NewJob, Outcome, RunRecord
from runner.web import create_app

JOBS, HANDLERS, RUNS_EACH = 1_000_000, 1000, 100
PAGE_SECONDS, SEARCH_SECONDS = 0.3, 1.0
TOKEN = "only-for-this-benchmark"
NAMES = [f"Bench.handler_{number}" for number in range(HANDLERS)]

#: What is asked for, a text that the answer must hold, and how long it may take.
PAGES = {
    "the overview": ("/", "1,000 handlers", PAGE_SECONDS),
    "a handler": (f"/handler?name={NAMES[7]}", "Slots by steps", PAGE_SECONDS),
    "runs": ("/runs", "Page 1 of", PAGE_SECONDS),
    "jobs": ("/jobs", "Page 1 of 20,000", PAGE_SECONDS),
    "the last page of jobs": ("/jobs?from=51&page=20000", "#1<", PAGE_SECONDS),
    "one handler's jobs": (f"/jobs?handler={NAMES[7]}", "Page 1 of 20<", PAGE_SECONDS),
    "failed jobs, by error": ("/jobs?state=failed", "OSError: order ", PAGE_SECONDS),
    "a job": ("/jobs/7", "order-0000006", PAGE_SECONDS),
    "queues": ("/queues?last=24h", "Throughput", PAGE_SECONDS),
    "`/metrics`": ("/metrics", "runner_oldest_due_job_seconds", PAGE_SECONDS),
    "a search for one order": ("/jobs?q=order-0000123", "#124<", SEARCH_SECONDS),
    "a search that finds all": ("/jobs?q=order", "Page 1 of 20,000", SEARCH_SECONDS),
}


def make_handler(number):
    return cron("0 3 1 1 *")(lambda self, order="", note="": None)


def fill(store):
    """A fifth of the jobs have ended, one in ten of those badly. Each handler has a day of runs."""
    arguments = (json.dumps({"order": f"order-{n:07}", "note": "leave it at the door"}) for n in range(JOBS))
    store.jobs.add_many(
        NewJob(NAMES[n % HANDLERS], text, 3, f"queue-{n % 5}") for n, text in enumerate(arguments)
    )
    member, outcomes = store.members.join("{}"), []
    for _ in range(JOBS // 5 // 10_000):
        claims = store.jobs.exchange(member, outcomes, Demand(frozenset(NAMES), None, 10_000, 10_000)).claims
        outcomes = [
            Outcome(claim.id, 1, "succeeded")
            if claim.id // HANDLERS % 10
            else Outcome(claim.id, 1, "failed", error=f"OSError: order {claim.id} was refused")
            for claim in claims
        ]
    store.jobs.exchange(member, outcomes, None)
    for number in range(RUNS_EACH):
        at = time.time() - 86400 * (1 - number / RUNS_EACH)
        runs = [
            RunRecord(f"{name}{number}", name, name, "schedule", "succeeded", at, at, at + 1)
            for name in NAMES
        ]
        store.history.record(member, runs)
    store.members.leave(member)


def answer(client, path, text):
    response = client.get(path, headers={"Authorization": f"Bearer {TOKEN}"})
    check(response.status_code == 200 and text in response.text, path)


@contextmanager
def filled(address):
    """With a daemon that has the handlers, but leaves the jobs where they are."""
    caller = PeriodicCaller(
        runner_class(HANDLERS, make_handler), store=address, queues="other", graceful=False
    )
    with caller:
        caller.store.prune = lambda keep: None  # it would delete finished jobs meanwhile
        fill(caller.store)
        caller.start()
        yield create_app(address, TOKEN).test_client()
        caller.stop()


def measured(kind, client):
    looks = {
        work: partial(timed, partial(answer, client, path, text)) for work, (path, text, _) in PAGES.items()
    }
    for work, seconds in alternate(looks, 5, median).items():
        yield Row(f"{work}, {kind}", seconds, "the bound", PAGES[work][2], target=1)


def rows():
    with (
        tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder,
        filled(f"{folder}/state.db") as client,
    ):
        yield from measured("SQLite", client)
    with server.new_database() as url, filled(url) as client:
        server.settle(url, vacuum=True)
        yield from measured("PostgreSQL", client)

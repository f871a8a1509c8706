"""Work must not grow with rows that have nothing to do with it. It is counted in SQLite's steps."""

import pytest

from runner import Caller, Runner
from runner.stores import open_store
from runner.stores.contract.support import add, claim, demand, finish, finished, get, ids, job, run, slot
from runner.stores.records import Outcome, Room
from runner.stores.sql.listing import NEVER

ROWS = 30_000


@pytest.fixture(scope="module")
def crowded():
    store = open_store(":memory:")
    peer = store.members.join("")
    finished(store, "failed", "old")
    store.jobs.add_many([job("done")] * ROWS)
    done = claim(store, peer, ROWS, handlers=frozenset(["done"]))
    store.jobs.exchange(peer, [Outcome(held.id, 1, "succeeded") for held in done], None)
    for kind in (job(delay=3600), job("unknown"), job(queue="elsewhere"), job("b"), job("c")):
        store.jobs.add_many([kind] * ROWS)
    store.jobs.restore([get(store, 1)._replace(handler="killer", state="queued", crashes=2)] * ROWS)
    store.jobs.restore([get(store, 1)._replace(handler="waits", state="waiting", run_at=NEVER)] * ROWS)
    store.jobs.add_many([job("held")] * ROWS)
    claim(store, peer, ROWS, handlers=frozenset(["held"]))
    store.history.record(peer, [run(str(n), "succeeded", n, "ab"[n % 2]) for n in range(ROWS)])
    return store, peer


HERE = frozenset(["default"])
QUESTIONS = {
    "nothing due": lambda store, peer: claim(store, peer, handlers=frozenset("a"), queues=HERE),
    "one route": lambda store, peer: claim(store, peer, 10, handlers=frozenset("b")),
    "several routes": lambda store, peer: store.jobs.exchange(peer, [], demand(10)),
    "key": lambda store, peer: add(store, "z", key="k"),
    "own results": lambda store, peer: store.jobs.exchange(
        peer,
        [Outcome(held.id, held.attempt, "succeeded", str(held.id)) for held in claim(store, peer, 5)],
        None,
    ),
    "suspects": lambda store, peer: claim(store, peer, 10, handlers=frozenset(["killer"])),
    "full room": lambda store, peer: claim(store, peer, 10, rooms=[Room(frozenset("b"), 1, 1)]),
    "others' jobs": lambda store, peer: claim(store, store.members.join(""), handlers=frozenset("y")),
    "retry": lambda store, peer: finish(store, peer, claim(store, peer, 1)[0], "retry"),
    "attempts": lambda store, peer: store.history.find(job_id=1),
    "heartbeat": lambda store, peer: store.members.heartbeat(peer, ""),
    "rescue": lambda store, peer: store.members.rescue(),
    "leave": lambda store, peer: store.members.leave(store.members.join("")),
    "due": lambda store, peer: store.jobs.due(),
    "find": lambda store, peer: store.jobs.find(limit=10),
    "fire": lambda store, peer: store.schedules.fire(
        peer, [slot("x", 1, key=None), slot("y", 1, state="missed")]
    ),
    "history": lambda store, peer: store.history.find(limit=10),
    "handler's history": lambda store, peer: store.history.find("nobody", since=0),
    "failures": lambda store, peer: store.history.find(state="failed"),
    "chain": lambda store, peer: store.history.chain("5"),
    "summaries": lambda store, peer: store.history.summaries(),
    "interrupted": lambda store, peer: store.history.take_unreported(peer, ["a"]),
}


@pytest.mark.parametrize("question", QUESTIONS)
def test_it_reads_few_rows(crowded, question):
    store, peer = crowded
    connection, hundreds = store._database.writer.connection, []
    connection.set_progress_handler(lambda: hundreds.append(1), 100)
    QUESTIONS[question](store, peer)
    connection.set_progress_handler(None, 0)
    assert len(hundreds) * 100 < ROWS / 3


def test_find_reaches_old_jobs_whether_they_are_few_or_many(crowded):
    store, _ = crowded
    assert ids(store.jobs.find("failed")) == ids(store.jobs.find(handler="old")) == [1]
    assert ids(store.jobs.find("succeeded", "done", limit=2)) == [ROWS + 1, ROWS]
    assert ids(store.jobs.find(handler="a", limit=2)) == [4 * ROWS + 1, 4 * ROWS]


def test_a_worker_starts_and_idles_without_reading_waiting_workflows():
    class Shop(Runner):
        def on_ask(self, ctx):
            ctx.wait_for("go")

    with Caller(Shop, store=":memory:") as caller:
        caller.enqueue("ask")
        caller.work(drain=True)
        caller.store.jobs.restore([get(caller.store, 1)] * ROWS)
        connection, hundreds = caller.store._database.writer.connection, []
        connection.set_progress_handler(lambda: hundreds.append(1), 100)
        caller.work(drain=True)
        assert len(hundreds) * 100 < ROWS / 3

"""The counts behind the page's charts and counters, on both stores."""

import time
from contextlib import closing

import pytest

from runner.stores import open_store
from runner.stores.records import Demand, NewJob, Outcome, Retention


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    address = tmp_path / "state.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    with closing(open_store(address)) as opened:
        yield opened


def work(store, queue, *states):
    member = store.members.join("{}")
    store.jobs.add([NewJob("A.b", "{}", 3, queue, at=time.time() - 3600) for _ in states])
    claims = store.jobs.exchange(member, [], Demand(frozenset({"A.b"}), frozenset({queue}), 99, 99)).claims
    outcomes = [Outcome(c.id, c.attempt, state, delay=60) for c, state in zip(claims, states, strict=True)]
    for _ in range(2):  # as after a lost reply
        store.jobs.exchange(member, outcomes, None)


def totals(rows):
    return {(row.queue, row.outcome): row.attempts for row in rows}


def test_each_attempt_is_counted_once_and_outlasts_its_job(store):
    work(store, "mail", "succeeded", "succeeded", "failed", "retry", "released")
    work(store, "bulk", "succeeded")
    store.jobs.purge(["succeeded", "failed"])
    counted = {("mail", "succeeded"): 2, ("mail", "failed"): 1, ("mail", "retried"): 1}
    assert totals(store.jobs.activity()) == counted | {("bulk", "succeeded"): 1}
    for row in store.jobs.activity(time.time() - 120, 60):
        assert row.start % 60 == 0 and row.start > time.time() - 120
        assert 0 <= row.longest_wait <= row.waited < 600  # it was not there to wait for that hour


def test_pruning_merges_old_minutes_and_keeps_the_totals(store):
    for hours in (24, 3, 0):
        work(store, "mail", "succeeded")
        work(store, "mail", "succeeded")
        with store._database.write() as tx:
            tx.run("UPDATE activity SET period = period - ?", hours * 3600)
    for _ in range(2):
        store.prune(Retention())
        assert totals(store.jobs.activity()) == {("mail", "succeeded"): 6}
        assert totals(store.jobs.activity(time.time() - 86400)) == {("mail", "succeeded"): 4}
    first, second, *_ = store.jobs.activity(step=60)
    assert (first.start, first.attempts, second.start % 1800) == (0, 2, 0)


def test_the_oldest_due_job_is_found_behind_those_of_a_higher_priority(store):
    now = time.time()
    ages = {9: 10, 5: 500, 0: 20}
    store.jobs.add([NewJob("A.b", "{}", 3, "mail", priority, at=now - age) for priority, age in ages.items()])
    store.jobs.add([NewJob("A.b", "{}", 3, "later", delay=600)])
    assert store.jobs.oldest_due() == {"mail": pytest.approx(505, abs=60)}
    assert store.jobs.held_back() == [("later", "A.b", "delay", 1)]


def test_many_successes_hide_no_failure_from_the_times(store):
    work(store, "mail", "failed", "succeeded", "succeeded", "succeeded", "retry")
    store.jobs.add([NewJob("Other.c", "{}", 3, delay=600)])
    states = sorted(job.state for job in store.jobs.times(["A.b"], 0, 2))
    assert states == ["failed", "queued", "succeeded", "succeeded"]

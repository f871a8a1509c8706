"""Claiming jobs and recording how they ended."""

from __future__ import annotations

import pytest

from runner.stores.contract.support import (
    AWKWARD,
    add,
    claim,
    demand,
    eventually,
    finish,
    get,
    ids,
    job,
    together,
)
from runner.stores.protocol import Store
from runner.stores.records import Batch, Claim, Outcome


class ClaimTests:
    def test_a_claim_then_success(self, store: Store) -> None:
        member, job_id = store.members.join(""), add(store, "a", "[1]", queue="q", priority=2)
        (held,) = claim(store, member)
        assert held == Claim(job_id, "a", "[1]", "q", 2, 1, 3, 0)
        assert (get(store, job_id).state, get(store, job_id).attempts) == ("running", 1)
        assert claim(store, store.members.join("")) == []
        finish(store, member, held, "retry", error="once")
        assert (get(store, job_id).state, get(store, job_id).error) == ("queued", "once")
        finish(store, member, claim(store, member)[0], result="42")
        done = get(store, job_id)
        assert (done.state, done.attempts, done.result, done.error) == ("succeeded", 2, "42", None)
        assert (
            done.started_at and done.finished_at and done.enqueued_at <= done.started_at <= done.finished_at
        )

    @pytest.mark.parametrize("limit", [1, 4, 25])
    def test_order_is_priority_then_age_across_queues_and_handlers(self, store: Store, limit: int) -> None:
        jobs = [job("abc"[n % 3], queue="xy"[n % 7 % 2], priority=n * 7 % 5 - 2) for n in range(40)]
        best = ids(sorted(store.jobs.add(jobs), key=lambda added: (-added.priority, added.id)))
        member = store.members.join("")
        for start in range(0, 40, limit):
            assert ids(claim(store, member, limit)) == best[start : start + limit]

    def test_a_worker_gets_only_what_it_asks_for(self, store: Store) -> None:
        member = store.members.join("")
        add(store, "unknown")
        elsewhere, here = add(store, queue="x"), add(store, queue="y")
        assert claim(store, member, 0) == claim(store, member, queues=frozenset()) == []
        assert claim(store, member, handlers=frozenset()) == []
        assert ids(claim(store, member, queues=frozenset("y"))) == [here]
        assert ids(claim(store, member)) == [elsewhere]

    def test_a_delayed_job_waits_and_then_takes_its_place(self, store: Store) -> None:
        member = store.members.join("")
        add(store, "unknown", delay=5)
        add(store, delay=3600)
        batch = store.jobs.exchange(member, [], demand())
        assert not batch.claims and 3500 < (batch.next_in or 0) <= 3600.001
        low, urgent = add(store), add(store, delay=0.02, priority=1)

        def offered() -> list[int]:
            return ids(store.jobs.exchange(member, [], demand(1), holding=[]).claims)

        eventually(lambda: offered() == [urgent])
        assert ids(claim(store, member)) == [low]

    def test_a_batch_says_whether_others_are_at_work(self, store: Store) -> None:
        one, other = store.members.join(""), store.members.join("")
        add(store)
        assert not store.jobs.exchange(one, [], demand()).others_running
        assert store.jobs.exchange(other, [], demand()) == Batch([], None, True)
        assert store.jobs.exchange(other, [], demand(handlers=frozenset("b"))) == Batch([], None, False)

    def test_retry_waits_and_never_passes_the_limit(self, store: Store) -> None:
        member = store.members.join("")
        later, last = add(store), add(store, max_attempts=1)
        for held in claim(store, member):
            finish(store, member, held, "retry", delay=3600, error="boom")
        batch = store.jobs.exchange(member, [], demand())
        assert not batch.claims and 3500 < (batch.next_in or 0) <= 3600.001
        assert [get(store, job_id).state for job_id in (later, last)] == ["queued", "failed"]

    def test_a_released_job_keeps_its_place_and_its_attempt(self, store: Store) -> None:
        member = store.members.join("")
        (first, _) = store.jobs.add([job(), job()])
        (held,) = claim(store, member, 1)
        finish(store, member, held, "released")
        assert get(store, first.id) == first
        assert claim(store, member, 1) == [held]

    def test_mixed_outcomes_and_next_jobs_are_one_exchange(self, store: Store) -> None:
        member = store.members.join("")
        store.jobs.add_many([job()] * 6)
        held = ids(claim(store, member))
        outcomes = [Outcome(job_id, 1, "succeeded", str(n // 2)) for n, job_id in enumerate(held[:3])]
        outcomes += [Outcome(job_id, 1, "failed", error="boom") for job_id in held[3:5]]
        outcomes += [Outcome(held[5], 1, "succeeded", next_jobs=[job("b", "1"), job("c", "2")])] * 2
        assert [each.handler for each in store.jobs.exchange(member, outcomes, demand()).claims] == ["b", "c"]
        assert [get(store, job_id).result for job_id in held] == ["0", "0", "1", None, None, None]
        assert ids(store.jobs.find("failed")) == [held[4], held[3]]

    def test_each_result_of_a_batch_is_kept_exactly(self, store: Store) -> None:
        member, results = store.members.join(""), [*AWKWARD, None, "null", "1.0", "\\u0000", "\x01\n"]
        store.jobs.add_many([job()] * len(results))
        held = dict(zip(ids(claim(store, member)), results, strict=True))
        store.jobs.exchange(member, [Outcome(job_id, 1, "succeeded", held[job_id]) for job_id in held], None)
        assert {each.id: each.result for each in store.jobs.find("succeeded")} == held

    def test_only_the_holder_of_that_attempt_can_finish_it(self, store: Store) -> None:
        member, job_id = store.members.join(""), add(store)
        (first,) = claim(store, member)
        finish(store, store.members.join(""), first, next_jobs=[job("b")])
        finish(store, member, first, "retry")
        finish(store, member, first, next_jobs=[job("b")])
        claim(store, member)
        finish(store, member, first, next_jobs=[job("b")])
        assert [(each.id, each.state, each.attempts) for each in store.jobs.find()] == [
            (job_id, "running", 2)
        ]

    def test_claims_whose_reply_was_lost_are_released(self, store: Store) -> None:
        member = store.members.join("")
        done, known, lost = add(store), add(store), add(store)
        claim(store, member)
        store.jobs.exchange(member, [Outcome(done, 1, "succeeded")], None, holding=[known])
        states = [(get(store, job_id).state, get(store, job_id).attempts) for job_id in (done, known, lost)]
        assert states == [("succeeded", 1), ("running", 1), ("queued", 0)]

    @pytest.mark.parametrize("outcome", ["succeeded", "failed", "retry", "released", "interrupted"])
    def test_cancelling_a_running_job(self, store: Store, outcome: str) -> None:
        member, job_id = store.members.join(""), add(store)
        (held,) = claim(store, member)
        assert not store.members.heartbeat(member, "").cancelled
        assert store.jobs.cancel(job_id)
        assert (get(store, job_id).state, list(store.members.heartbeat(member, "").cancelled)) == (
            "running",
            [job_id],
        )
        finish(store, member, held, outcome, next_jobs=[job("b")])
        assert [each.state for each in store.jobs.find()] == [
            outcome if outcome == "succeeded" else "cancelled"
        ]
        if store.jobs.retry(job_id):
            assert claim(store, member) == [held]
        assert not store.members.heartbeat(member, "").cancelled

    def test_a_last_attempt_is_claimed_only_to_start_at_once(self, store: Store) -> None:
        member = store.members.join("")
        first, _ = add(store, max_attempts=1), add(store, max_attempts=1)
        batch = store.jobs.exchange(member, [], demand(free=1))
        assert (ids(batch.claims), batch.next_in, batch.held_back) == ([first], None, True)

    def test_workers_side_by_side_take_each_job_once(self, store: Store) -> None:
        store.jobs.add_many(job("abc"[n % 3]) for n in range(400))

        def work(_: int) -> list[int]:
            member, taken = store.members.join(""), list[int]()
            batch = Batch([], 0)
            while batch.claims or batch.next_in is not None:
                outcomes = [Outcome(held.id, held.attempt, "succeeded") for held in batch.claims]
                batch = store.jobs.exchange(member, outcomes, demand(9))
                taken += ids(batch.claims)
            return taken

        taken = [job_id for part in together(4, work) for job_id in part]
        assert len(taken) == len(set(taken)) == 400
        assert {count.state for count in store.jobs.counts()} == {"succeeded"}

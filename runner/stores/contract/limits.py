"""Limits that hold between members, on a whole handler and for each value of an argument."""

from __future__ import annotations

import json
from typing import Any

import pytest

from runner.stores.contract.support import (
    Kill,
    add,
    claim,
    demand,
    eventually,
    expect_wake,
    finish,
    get,
    ids,
    job,
    together,
)
from runner.stores.protocol import Store
from runner.stores.records import AtLimit, Claim, Dumped, JobFilter, JobLimit, Outcome, Retention, Wait

IN_ORDER = JobLimit(1, per="who")


def add_for(store: Store, who: object, **options: Any) -> int:
    return add(store, "a", json.dumps({"who": who}), **options)


def under(store: Store, member: int, limit: JobLimit, most: int = 100, **changes: Any) -> list[Claim]:
    return claim(store, member, most, limits={"a": limit}, **changes)


def two_members(store: Store) -> tuple[int, int]:
    return store.members.join(""), store.members.join("")


def move_out(store: Store) -> list[Dumped]:
    dumped = list(store.jobs.dump())
    store.jobs.cancel_all(JobFilter())
    store.jobs.purge(["cancelled"])
    return dumped


class LimitTests:
    def test_a_concurrency_counts_every_member_and_holds_up_no_other_handler(self, store: Store) -> None:
        one, other = two_members(store)
        jobs, plain = [add(store) for _ in range(4)], add(store, "b")
        (first,) = under(store, one, JobLimit(2), 1)
        batch = store.jobs.exchange(other, [], demand(limits={"a": JobLimit(2)}))
        assert (ids(batch.claims), batch.held_back) == ([jobs[1], plain], True)
        assert batch.next_in is not None
        assert store.jobs.why_waiting(jobs) == dict.fromkeys(jobs[2:], Wait("limit", limit=JobLimit(2)))
        assert store.jobs.at_limits() == [AtLimit("a", JobLimit(2), None, 2, 2)]
        finish(store, one, first)
        assert [(each.id, each.attempt) for each in under(store, other, JobLimit(2))] == [(jobs[2], 1)]

    @pytest.mark.parametrize("per", [None, "who"])
    def test_a_rate_counts_every_member_even_one_that_has_left(self, store: Store, per: str | None) -> None:
        one, other = two_members(store)
        limit = JobLimit(rate=(2, 3600.0), per=per)
        jobs = [add_for(store, 1) for _ in range(4)]
        finish(store, one, *under(store, one, limit, 1))
        store.members.leave(one)
        store.prune(Retention())
        finish(store, other, *under(store, other, limit))
        batch = store.jobs.exchange(other, [], demand(limits={"a": limit}))
        assert (batch.claims, batch.held_back) == ([], True)
        assert 3000 < (batch.next_in or 0) <= 3600
        assert store.jobs.why_waiting(jobs).keys() == {*jobs[2:]}

    @pytest.mark.parametrize("limit", [JobLimit(None, (1, 0.03), per) for per in (None, "who")])
    def test_a_rate_lets_the_next_job_go_after_its_period(self, store: Store, limit: JobLimit) -> None:
        member, jobs = store.members.join(""), [add_for(store, 1) for _ in range(3)]
        assert [ids(eventually(lambda: under(store, member, limit))) for _ in jobs] == [[n] for n in jobs]
        first, second, third = (get(store, job_id).started_at or 0 for job_id in jobs)
        assert min(second - first, third - second) > 0.0299

    def test_a_retry_spends_a_start_too(self, store: Store) -> None:
        member, limit = store.members.join(""), JobLimit(1, (1, 3600.0), "who")
        first, _, other = add_for(store, 1), add_for(store, 1), add_for(store, 2)
        finish(store, member, under(store, member, limit, 1)[0], "retry")
        assert ids(under(store, member, limit)) == [other]
        assert get(store, first).attempts == 1

    def test_each_value_has_a_limit_of_its_own(self, store: Store) -> None:
        (one, other), limit = two_members(store), JobLimit(2, per="who")
        busy, quiet = [add_for(store, "x") for _ in range(5)], add_for(store, "y")
        held = under(store, one, limit, 1)
        assert ids(under(store, other, limit, 2)) == [busy[1], quiet]
        assert store.jobs.why_waiting([busy[4]]) == {busy[4]: Wait("limit", limit=limit, value='"x"')}
        assert store.jobs.at_limits() == [AtLimit("a", limit, None, 3, 3), AtLimit("a", limit, '"x"', 2, 3)]
        assert ids(store.jobs.find("queued")) == busy[:1:-1]
        assert {each.state: each.jobs for each in store.jobs.counts()} == {"queued": 3, "running": 3}
        with expect_wake(store, "jobs"):
            finish(store, one, held[0], "retry", delay=3600)
        assert [(each.id, each.attempt) for each in under(store, other, limit)] == [(busy[2], 1)]

    def test_values_are_alike_if_their_json_is(self, store: Store) -> None:
        long = json.dumps({"pad": "x" * 9000, "who": 7})
        texts = ['{"who": {"a": 1, "b": 2}}', '{"who":{"b":2,"a":1}}', long, "{}", "{oops", '{"who":"7"}']
        jobs = [add(store, "a", text) for text in texts]
        held = under(store, store.members.join(""), IN_ORDER._replace(default="7"))
        assert [(each.id, each.arguments) for each in held] == [(jobs[n], texts[n]) for n in (0, 2, 5)]

    def test_a_crowd_at_one_value_hides_no_other(self, store: Store) -> None:
        member = store.members.join("")
        store.jobs.add_many(job("a", '{"who":1}') for _ in range(12_000))
        quiet, plain = add_for(store, 2), add(store, "b")
        assert plain in ids(held := under(store, member, IN_ORDER, 3))
        assert quiet in ids(held) or ids(eventually(lambda: under(store, member, IN_ORDER, 1))) == [quiet]
        batch = store.jobs.exchange(member, [], demand(limits={"a": IN_ORDER}))
        assert (batch.claims, batch.next_in) == ([], None)

    @pytest.mark.parametrize("state", ["retry", "later", "interrupted"])
    def test_order_holds_while_a_job_waits_to_run_again(self, store: Store, state: str) -> None:
        member = store.members.join("")
        first, second = add_for(store, 1), add_for(store, 1)
        finish(store, member, under(store, member, IN_ORDER, 1)[0], state, delay=3600)
        batch = store.jobs.exchange(member, [], demand(limits={"a": IN_ORDER}))
        assert (batch.claims, batch.held_back) == ([], False)
        store.jobs.cancel(first)
        assert store.jobs.purge(["cancelled"]) == 1
        assert ids(under(store, member, IN_ORDER)) == [second]

    @pytest.mark.parametrize("moves", [1, 2])
    def test_order_holds_through_a_dump(self, store: Store, moves: int) -> None:
        member = store.members.join("")
        add_for(store, 1)
        finish(store, member, under(store, member, IN_ORDER)[0], "retry", delay=3600)
        add_for(store, 1, priority=5)
        for _ in range(moves):
            assert store.jobs.restore(move_out(store)) == 2
        second, first = ids(store.jobs.find())
        assert under(store, member, IN_ORDER) == []
        assert store.jobs.why_waiting([first])[first].reason == "delay"
        store.jobs.cancel(first)
        assert ids(under(store, member, IN_ORDER)) == [second]

    def test_a_restored_place_waits_for_one_that_is_taken(self, store: Store) -> None:
        member = store.members.join("")
        store.jobs.add([job("a", '{"who": 1}')] * 2)
        finish(store, member, under(store, member, IN_ORDER)[0], "retry")
        dumped = move_out(store)
        add_for(store, 1)
        (held,) = under(store, member, IN_ORDER)
        store.jobs.restore(dumped)
        for attempt in (2, 1):
            assert under(store, member, IN_ORDER) == []
            finish(store, member, held)
            (held,) = under(store, member, IN_ORDER)
            assert held.attempt == attempt

    def test_a_crowded_lane_goes_on_among_many_quiet_ones(self, store: Store) -> None:
        member = store.members.join("")

        def succeed(held: list[Claim]) -> None:
            store.jobs.exchange(member, [Outcome(each.id, 1, "succeeded") for each in held], None)

        for crowded in (2, 40):  # few enough to be listed, and too many
            store.jobs.add_many(job("a", json.dumps({"who": n})) for n in range(40))
            behind = [add_for(store, n) for n in range(crowded)]
            succeed(under(store, member, IN_ORDER))
            held = under(store, member, IN_ORDER)
            assert ids(held) == behind
            succeed(held)

    def test_order_holds_across_queues_and_risks(self, store: Store) -> None:
        member = store.members.join("")
        jobs = [add_for(store, 1, max_attempts=1 + n % 3, queue="xy"[n % 2]) for n in range(6)]
        for job_id in jobs:
            (held,) = under(store, member, IN_ORDER)
            assert held.id == job_id
            finish(store, member, held)

    @pytest.mark.parametrize("limit", [JobLimit(1), IN_ORDER])
    def test_a_dead_members_place_comes_back(self, store: Store, kill: Kill, limit: JobLimit) -> None:
        dead, alive = two_members(store)
        doomed, second, _ = add_for(store, 1, max_attempts=1), add_for(store, 1), add_for(store, 1)
        assert ids(under(store, dead, limit)) == [doomed]
        kill(dead)
        assert under(store, alive, limit) == []
        store.members.rescue()
        assert ids(under(store, alive, limit)) == [second]

    def test_a_job_that_is_replaced_changes_lanes(self, store: Store) -> None:
        member = store.members.join("")
        first, second = add_for(store, 1, key="k"), add_for(store, 1)
        finish(store, member, under(store, member, IN_ORDER)[0], "retry", delay=3600)
        add_for(store, 2, key="k", if_key_in_use="replace")
        assert ids(under(store, member, IN_ORDER) + under(store, member, IN_ORDER)) == [first, second]

    def test_a_worker_without_the_limit_takes_parked_jobs(self, store: Store) -> None:
        old, new = two_members(store)
        jobs = [add_for(store, 1) for _ in range(3)]
        under(store, old, IN_ORDER)
        assert ids(claim(store, new)) == jobs[1:]

    def test_a_limit_per_process_counts_for_each_member(self, store: Store) -> None:
        members, limit = two_members(store), JobLimit(2, per="who", per_process=True)
        assert [under(store, member, limit) for member in members] == [[], []]
        busy, quiet = [add_for(store, 1) for _ in range(6)], add_for(store, 2)
        assert [ids(under(store, member, limit, 3)) for member in members] == [[*busy[:2], quiet], busy[2:4]]

    @pytest.mark.parametrize(("limit", "most"), [(JobLimit(3), 3), (IN_ORDER, 5)])
    def test_members_that_claim_at_once_stay_within_it(
        self, store: Store, limit: JobLimit, most: int
    ) -> None:
        members = [store.members.join("") for _ in range(4)]
        store.jobs.add_many(job("a", json.dumps({"who": n % 5})) for n in range(30))
        held: list[list[Claim]] = [[] for _ in members]
        order: list[int] = []

        def step(number: int) -> list[Claim]:
            outcomes = [Outcome(each.id, each.attempt, "succeeded") for each in held[number]]
            return store.jobs.exchange(members[number], outcomes, demand(2, limits={"a": limit})).claims

        for _ in range(60):
            if len(order) < 30:
                held = together(4, step)
                assert sum(map(len, held)) <= most
                order += [each.id for claims in held for each in claims]
        assert len(order) == 30
        lanes = [[job_id for job_id in order if job_id % 5 == n] for n in range(5)]
        assert limit.per is None or lanes == [sorted(lane) for lane in lanes]

"""Keys that are in use, what a job carries, and who decides its attempts."""

from __future__ import annotations

from typing import Any

import pytest

from runner.stores.contract.support import Kill, add, claim, expect_wake, finish, get, ids, job, together
from runner.stores.protocol import Store
from runner.stores.records import Demand, ExistingJob, JobFilter, JobRecord, KeyTaken, Outcome, Wait


def replace(store: Store, arguments: str = "{}", **options: Any) -> JobRecord:
    return store.jobs.add([job("a", arguments, key="k", if_key_in_use="replace", **options)])[0]


class KeyTests:
    def test_other_arguments_under_a_key_are_refused_with_the_whole_call(self, store: Store) -> None:
        first = job("a", '{"x":1,"y":2}', key="k", if_key_in_use="refuse")
        created, same = store.jobs.add([first, first._replace(arguments='{"y": 2, "x": 1}')])
        assert (type(created), type(same), same) == (JobRecord, ExistingJob, created)
        with pytest.raises(KeyTaken) as refusal:
            store.jobs.add([job("b"), first._replace(arguments='{"x":true,"y":2}')])
        assert store.jobs.find() == [refusal.value.job] == [created]

    def test_a_queued_job_is_replaced_and_starts_afresh(self, store: Store) -> None:
        member, first = store.members.join(""), replace(store, "x" * 9000)
        finish(store, member, claim(store, member)[0], "retry", error="boom")
        later = replace(store, "y" * 9000, delay=3600, label="new", meta="{}")
        assert (type(later), later) == (ExistingJob, get(store, first.id))
        assert (later.arguments, later.attempts, later.error, later.label) == ("y" * 9000, 0, None, "new")
        assert claim(store, member) == []
        assert store.jobs.why_waiting([first.id]) == {first.id: Wait("delay", until=later.run_at)}
        with expect_wake(store, "jobs"):
            replace(store, "z")
        assert [(each.id, each.arguments) for each in claim(store, member)] == [(first.id, "z")]

    @pytest.mark.parametrize("end", ["succeeded", "failed", "crash", "cancel"])
    def test_the_last_replace_runs_after_the_running_job(self, store: Store, kill: Kill, end: str) -> None:
        one, other = store.members.join(""), store.members.join("")
        first = replace(store, max_attempts=2)
        finish(store, one, claim(store, one)[0], "retry")
        (held,) = claim(store, one)
        successor = replace(store, "old")
        assert (type(successor), successor) == (JobRecord, get(store, successor.id))
        assert replace(store, "new").id == add(store, key="k") == successor.id
        assert claim(store, other) == []
        assert store.jobs.why_waiting([successor.id]) == {successor.id: Wait("key", job_id=first.id)}
        if end == "crash":
            kill(one)
            store.members.rescue()
        elif end == "cancel":
            finish(store, one, held, "later", delay=3600)
            assert claim(store, other) == []
            store.jobs.cancel(first.id)
        else:
            with expect_wake(store, "jobs"):
                finish(store, one, held, end)
        assert [(each.id, each.arguments) for each in claim(store, other)] == [(successor.id, "new")]

    def test_a_successor_keeps_its_delay_and_can_be_cancelled(self, store: Store) -> None:
        member, _ = store.members.join(""), replace(store)
        (held,) = claim(store, member)
        dropped = replace(store)
        assert store.jobs.cancel(dropped.id) and not store.jobs.retry(dropped.id)
        successor = replace(store, delay=3600)
        finish(store, member, held)
        assert claim(store, member) == []
        assert store.jobs.why_waiting([successor.id])[successor.id].reason == "delay"

    def test_a_job_that_enqueues_its_own_key_gets_one_successor(self, store: Store) -> None:
        member, first = store.members.join(""), add(store, key="k")
        (held,) = claim(store, member)
        own = {"key": "k", "if_key_in_use": "refuse", "enqueued_by": first}
        assert add(store, key="k", enqueued_by=first + 100) == first
        successor = add(store, "a", "1", **own)
        assert add(store, "a", "2", **own) == successor != first
        finish(store, member, held)
        assert ids(claim(store, member)) == [successor]

    def test_replacing_at_once_makes_one_job_and_one_successor(self, store: Store) -> None:
        first = set(together(4, lambda number: replace(store, str(number)).id))
        claim(store, store.members.join(""))
        second = set(together(4, lambda number: replace(store, str(number)).id))
        assert (len(first), len(second), len(store.jobs.find())) == (1, 1, 2)

    def test_a_restored_successor_still_waits(self, store: Store) -> None:
        member, _ = store.members.join(""), replace(store, "old")
        (held,) = claim(store, member)
        successor = replace(store, "new", meta='{"a":"b"}', attempts_given=False)
        dumped = list(store.jobs.dump())
        store.jobs.cancel(successor.id)
        finish(store, member, held)
        assert store.jobs.restore(dumped) == 2
        (held,) = claim(store, member)
        finish(store, member, held)
        (last,) = claim(store, member, attempts={"a": 7})
        assert (held.arguments, last.arguments, last.meta, last.max_attempts) == (
            "old",
            "new",
            '{"a":"b"}',
            7,
        )

    def test_a_job_carries_its_meta_and_slot_and_knows_its_parent(self, store: Store) -> None:
        facts = {"meta": '{"a":"é"}', "scheduled_at": 2.5, "since": 1.5, "zone": "UTC", "series": "nightly"}
        member, new = store.members.join(""), job(**facts)  # type: ignore[arg-type]
        (added,) = store.jobs.add([new])
        (held,) = claim(store, member)
        finish(store, member, held, next_jobs=[new, job("b")])
        plain, following = store.jobs.find(parents=[added.id])
        for record in (added, held, following):
            assert {name: getattr(record, name) for name in facts} == facts
        assert (plain.meta, plain.parent) == (None, added.id)

    def test_the_worker_decides_attempts_that_were_not_given(self, store: Store, kill: Kill) -> None:
        given, guessed = add(store, max_attempts=5), add(store, max_attempts=5, attempts_given=False)
        member = store.members.join("")
        assert [each.max_attempts for each in claim(store, member, attempts={"a": 1})] == [5, 1]
        kill(member)
        store.members.rescue()
        assert (get(store, given).state, get(store, guessed).state) == ("queued", "failed")

    def test_later_spends_no_attempt_and_records_no_failure(self, store: Store) -> None:
        member, job_id = store.members.join(""), add(store, max_attempts=1)
        finish(store, member, claim(store, member)[0], "later")
        (held,) = claim(store, member)
        finish(store, member, held, "later", delay=3600)
        record = get(store, job_id)
        assert (held.attempt, record.state, record.attempts, record.error) == (1, "queued", 0, None)
        assert (claim(store, member), store.history.find(job_id=job_id)) == ([], [])

    def test_of_failed_jobs_with_one_key_the_newest_is_retried(self, store: Store) -> None:
        member, ids = store.members.join(""), []
        for arguments in ("1", "2"):
            ids += [store.jobs.add([job(arguments=arguments, key="k")])[0].id]
            store.jobs.exchange(member, [], Demand(frozenset("a"), None, 1, 1))
            store.jobs.exchange(member, [Outcome(ids[-1], 1, "failed")], None)
        assert store.jobs.retry_all(JobFilter()) == 1
        assert [each.id for each in store.jobs.find("queued")] == ids[1:]

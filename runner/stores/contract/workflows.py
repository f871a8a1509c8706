"""Steps, waits, messages and groups."""

from __future__ import annotations

from runner.stores.contract.support import AWKWARD, job
from runner.stores.protocol import Store
from runner.stores.records import Claim, Demand, JobState, Links, Outcome, StepRecord
from runner.stores.workflows import Hold

_GROUP = 2**62 + 1


def _claim(store: Store, member: int, handler: str) -> list[Claim]:
    return store.jobs.exchange(member, [], Demand(frozenset([handler]), None, 10, 10)).claims


def _held(store: Store) -> Hold:
    member = store.members.join("")
    store.jobs.add([job("flow", label="x")])
    (claim,) = _claim(store, member, "flow")
    return Hold(member, claim.id, claim.attempt)


def _suspend(store: Store, hold: Hold, awaits: int | None = None) -> None:
    store.jobs.exchange(hold.member, [Outcome(*hold[1:], "later", links=Links(None, 0, awaits))], None)


def _state(store: Store, job_id: int) -> JobState | None:
    record = store.jobs.get(job_id)
    return record and record.state


class WorkflowTests:
    def test_steps_are_kept_exactly_and_only_from_their_holder(self, store: Store) -> None:
        hold = _held(store)
        steps = [StepRecord(hold.job, at, "step", each, "0f", each, 1, 2) for at, each in enumerate(AWKWARD)]
        assert all(store.workflows.save([(hold, step) for step in steps[::2]]))
        assert all(store.workflows.save([(hold, step)]) == [True] for step in steps)
        assert store.workflows.save([(hold, steps[0]._replace(result="again"))]) == [True]
        late = steps[0]._replace(position=99)
        assert store.workflows.save([(hold._replace(attempt=2), late)]) == [False]
        store.members.leave(hold.member)
        assert store.workflows.save([(hold, late)]) == [False]
        assert store.workflows.wait(hold, late._replace(kind="wait", finished_at=None), 1) is None
        assert store.workflows.steps(hold.job) == steps

    def test_the_steps_of_several_jobs_are_read_at_once(self, store: Store) -> None:
        holds = [_held(store) for _ in range(4)]
        steps = [StepRecord(hold.job, 0, "step", "a", "0f", None, 1, 2) for hold in holds[:3]]
        store.workflows.save([*zip(holds, steps, strict=False)])
        assert sorted(store.workflows.steps(*(hold.job for hold in holds[1:]))) == steps[1:]

    def test_a_message_wakes_the_job_that_waits_for_it(self, store: Store) -> None:
        hold = _held(store)
        step = StepRecord(hold.job, 0, "wait_for", "a")
        answer = store.workflows.wait(hold, step)
        assert answer and not answer[1]
        _suspend(store, hold)
        assert store.workflows.send(hold.job, "b", "1") == "sent" and _state(store, hold.job) == "waiting"
        store.workflows.send(hold.job, "a", "2")
        assert len(_claim(store, hold.member, "flow")) == 1
        for _ in range(2):  # as after a lost reply
            answer = store.workflows.wait(hold, step)
            assert answer and answer[1] and answer[0].result == "2"
        assert store.workflows.send(hold.job + 1, "a", "2") == "ended"

    def test_a_gather_wakes_when_its_last_child_ends_with_its_worker(self, store: Store) -> None:
        hold, other = _held(store), store.members.join("")
        step = StepRecord(hold.job, 0, "gather", "child", group_id=_GROUP)
        for _ in range(2):  # as after a lost reply
            store.workflows.wait(hold, step, None, [job("child", max_attempts=1, group_id=_GROUP)] * 2)
        _suspend(store, hold, _GROUP)
        first, _ = _claim(store, other, "child")
        store.jobs.exchange(other, [Outcome(first.id, 1, "succeeded", "7", links=Links(_GROUP))], None)
        assert _state(store, hold.job) == "waiting"
        store.members.leave(other)
        assert _state(store, hold.job) == "queued"
        assert [each.result for each in store.workflows.members(_GROUP)] == ["7", None]
        assert store.workflows.states(_GROUP) == {"succeeded": 1, "failed": 1}
        assert len(store.jobs.find(label="x")) == 3

    def test_a_join_waits_until_all_have_succeeded(self, store: Store) -> None:
        member = store.members.join("")
        child, join = store.jobs.add([job("child", group_id=_GROUP), job("join", joins=_GROUP)])
        _claim(store, member, "child")
        store.jobs.exchange(member, [Outcome(child.id, 1, "failed", links=Links(_GROUP))], None)
        assert _state(store, join.id) == "waiting" and store.jobs.retry(child.id)
        _claim(store, member, "child")
        store.jobs.exchange(member, [Outcome(child.id, 1, "succeeded", links=Links(_GROUP))], None)
        assert [claim.joins for claim in _claim(store, member, "join")] == [_GROUP]

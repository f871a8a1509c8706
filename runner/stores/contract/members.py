"""Members, their deaths, what they hold, and wake-ups."""

from __future__ import annotations

import pytest

from runner.errors import StoreUnavailable
from runner.stores.contract.support import (
    AWKWARD,
    Kill,
    add,
    claim,
    demand,
    dumped_jobs,
    expect_wake,
    finish,
    finished,
    get,
    ids,
    job,
    run,
    slot,
    together,
)
from runner.stores.protocol import Store
from runner.stores.records import Orphans, Outcome


class MemberTests:
    def test_join_heartbeat_and_leave(self, store: Store) -> None:
        member = store.members.join("first\0")
        assert store.members.heartbeat(member, "well\0").known
        (listed,) = store.members.alive()
        assert listed[:3] == (member, "first\0", "well\0") and 0 <= listed.silent_for < 30
        store.members.heartbeat(member, "")
        store.close()
        assert store.members.rescue() == 0
        assert store.members.alive()[0][:3] == (member, "first\0", "")
        store.members.leave(member)
        store.members.leave(member)
        assert store.members.alive() == []
        assert not store.members.heartbeat(member, "").known
        assert store.members.join("") > member

    def test_rescue_frees_all_that_a_dead_member_held(self, store: Store, kill: Kill) -> None:
        dead, alive = store.members.join(""), store.members.join("")
        again, last, cancelled, others = add(store), add(store, max_attempts=1), add(store), add(store)
        claim(store, dead, 3)
        claim(store, alive)
        store.jobs.cancel(cancelled)
        store.history.record(dead, [run("cut")])
        store.history.record(alive, [run("going")])
        store.members.lease(dead, ["loop"])
        kill(dead)
        assert ids(store.members.alive()) == [alive]
        assert sum(together(3, lambda _: store.members.rescue())) == 1
        jobs = [get(store, job_id) for job_id in (again, last, cancelled, others)]
        assert [each.state for each in jobs] == ["queued", "failed", "cancelled", "running"]
        assert [each.crashes for each in jobs] == [1, 1, 1, 0] and jobs[1].error
        assert [(held.id, held.attempt, held.crashes) for held in claim(store, alive)] == [(again, 2, 1)]
        assert {each.id: each.state for each in store.history.find() if not each.job_id} == {
            "cut": "interrupted",
            "going": "running",
        }
        assert store.members.lease(alive, ["loop"]) == {"loop"}

    def test_orphans_are_known_before_any_rescue(self, store: Store, kill: Kill) -> None:
        dead, alive = store.members.join(""), store.members.join("")
        lost, _ = add(store), add(store)
        for member in (dead, alive):
            claim(store, member, 1)
            store.history.record(member, [run(f"run {member}")])
        assert store.members.orphans() == Orphans(frozenset(), frozenset())
        assert store.members.orphans(also=[dead]) == Orphans(frozenset([lost]), frozenset([f"run {dead}"]))
        kill(dead)
        assert store.members.orphans() == Orphans(frozenset([lost]), frozenset([f"run {dead}"]))
        store.members.rescue()
        assert store.members.orphans() == Orphans(frozenset(), frozenset())

    def test_a_member_given_up_for_dead_is_fenced(self, store: Store, kill: Kill) -> None:
        member, job_id = store.members.join(""), add(store)
        (held,) = claim(store, member)
        store.history.record(member, [run("cut")])
        kill(member)
        store.members.rescue()
        assert not store.members.heartbeat(member, "").known
        assert (
            store.jobs.exchange(member, [Outcome(job_id, held.attempt, "succeeded")], demand()).claims == []
        )
        assert get(store, job_id).state == "queued"
        assert store.members.lease(member, ["loop"]) == set()
        with pytest.raises(StoreUnavailable):
            store.schedules.fire(member, [slot("late", 200)])
        store.history.record(member, [run("cut", "succeeded"), run("never ended")])
        assert store.history.find(state="running") == store.history.find(state="succeeded") == []

    def test_leaving_counts_no_crash(self, store: Store) -> None:
        member, job_id = store.members.join(""), add(store)
        claim(store, member)
        store.history.record(member, [run("cut")])
        store.members.leave(member)
        left = get(store, job_id)
        assert (left.state, left.attempts, left.crashes) == ("queued", 0, 0)
        assert [each.state for each in store.history.find()] == ["interrupted"] * 2

    def test_a_job_that_kills_workers_comes_to_run_alone(self, store: Store, kill: Kill) -> None:
        killer, bystander = add(store), add(store)
        claimed = []
        for _ in range(3):
            member = store.members.join("")
            claimed.append(ids(claim(store, member)))
            kill(member)
            store.members.rescue()
        assert claimed == [[killer, bystander], [killer, bystander], [killer]]
        assert get(store, killer).state == "failed"
        assert ids(claim(store, store.members.join(""))) == [bystander]

    def test_a_lease_has_one_holder(self, store: Store) -> None:
        one, other = store.members.join(""), store.members.join("")
        assert store.members.lease(one, ["x", "y"]) == {"x", "y"}
        assert store.members.lease(other, ["y", "z"]) == {"z"}
        assert store.members.lease(one, ["x"]) == {"x"}
        assert store.members.lease(other, ["x", "y", "z"]) == {"y", "z"}
        won = together(4, lambda _: store.members.lease(store.members.join(""), ["prize"]))
        assert sum(map(len, won)) == 1

    def test_notes(self, store: Store) -> None:
        texts = {text: text for text in (*AWKWARD, "".join(map(str, range(5000))))}
        store.notes.set("files", texts)
        store.notes.set("other", {"007": "x", "7": "y"})
        assert store.notes.get("files") == texts
        store.notes.set("files", dict.fromkeys(texts) | {"007": "changed", "absent": None})
        assert store.notes.get("files") == {"007": "changed"}
        assert store.notes.get("other") == {"007": "x", "7": "y"}
        assert store.notes.get("none") == {}

    def test_every_way_of_queueing_wakes_listeners(self, store: Store, kill: Kill) -> None:
        member, failed = store.members.join(""), finished(store, "failed", max_attempts=9)
        dumped = dumped_jobs(store)
        with expect_wake(store, "jobs"):
            store.jobs.retry(failed)
        for state in ("retry", "released"):
            (held,) = claim(store, member)
            with expect_wake(store, "jobs"):
                finish(store, member, held, state)
        (held,) = claim(store, member)
        with expect_wake(store, "jobs"):
            finish(store, member, held, next_jobs=[job()])
        claim(store, member)
        kill(member)
        with expect_wake(store, "jobs"):
            store.members.rescue()
        with expect_wake(store, "jobs"):
            add(store)
        with expect_wake(store, "jobs"):
            store.jobs.add_many([job(delay=60)])
        with expect_wake(store, "jobs"):
            store.jobs.restore([dumped[0]._replace(state="queued")])

    def test_steering_wakes_listeners(self, store: Store) -> None:
        member, job_id = store.members.join(""), add(store)
        claim(store, member)
        with expect_wake(store, "control"):
            store.jobs.cancel(job_id)
        with expect_wake(store, "control"):
            store.notes.set("control", {"pause": "all"})
        with expect_wake(store, "control"):
            store.members.leave(member)

    def test_a_listener_that_has_stopped_hears_nothing(self, store: Store) -> None:
        heard: list[str] = []
        with expect_wake(store, "jobs"):
            stop = store.listen(heard.append)
            stop()
            stop()
            heard.clear()
            add(store)
        assert heard == []

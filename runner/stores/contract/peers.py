"""Peers, their deaths, what they hold, and wake-ups."""

from __future__ import annotations

import pytest

from runner.errors import StoreUnavailable
from runner.stores.contract.support import (
    AWKWARD,
    Kill,
    add,
    claim,
    demand,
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
from runner.stores.records import Batch, Outcome


class PeerTests:
    def test_join_heartbeat_and_leave(self, store: Store) -> None:
        peer = store.join("first\0")
        assert store.heartbeat(peer, "well\0").known
        (listed,) = store.peers()
        assert listed[:3] == (peer, "first\0", "well\0") and 0 <= listed.silent_for < 30
        store.heartbeat(peer, "")
        store.close()
        assert store.rescue() == 0
        assert store.peers()[0][:3] == (peer, "first\0", "")
        store.leave(peer)
        store.leave(peer)
        assert store.peers() == []
        assert not store.heartbeat(peer, "").known
        assert store.join("") > peer

    def test_rescue_frees_all_that_a_dead_peer_held(self, store: Store, kill: Kill) -> None:
        dead, alive = store.join(""), store.join("")
        again, last, cancelled, others = add(store), add(store, max_attempts=1), add(store), add(store)
        claim(store, dead, 3)
        claim(store, alive)
        store.queue.cancel(cancelled)
        store.memory.record(dead, [run("cut")])
        store.memory.record(alive, [run("going")])
        store.memory.lease(dead, ["loop"])
        kill(dead)
        assert ids(store.peers()) == [alive]
        assert sum(together(3, lambda _: store.rescue())) == 1
        jobs = [get(store, job_id) for job_id in (again, last, cancelled, others)]
        assert [each.state for each in jobs] == ["queued", "failed", "cancelled", "running"]
        assert [each.crashes for each in jobs] == [1, 1, 1, 0] and jobs[1].error
        assert [(held.id, held.attempt, held.crashes) for held in claim(store, alive)] == [(again, 2, 1)]
        assert {each.id: each.state for each in store.memory.history()} == {
            "cut": "interrupted",
            "going": "running",
        }
        assert store.memory.lease(alive, ["loop"]) == {"loop"}

    def test_a_peer_given_up_for_dead_is_fenced(self, store: Store, kill: Kill) -> None:
        peer, job_id = store.join(""), add(store)
        (held,) = claim(store, peer)
        store.memory.record(peer, [run("cut")])
        kill(peer)
        store.rescue()
        assert not store.heartbeat(peer, "").known
        assert store.queue.exchange(peer, [Outcome(job_id, held.attempt, "succeeded")], demand()).claims == []
        assert get(store, job_id).state == "queued"
        assert store.memory.lease(peer, ["loop"]) == set()
        with pytest.raises(StoreUnavailable):
            store.memory.fire(peer, [slot("late", 200)])
        store.memory.record(peer, [run("cut", "succeeded"), run("never ended")])
        assert store.memory.history(state="running") == store.memory.history(state="succeeded") == []

    def test_leaving_counts_no_crash(self, store: Store) -> None:
        peer, job_id = store.join(""), add(store)
        claim(store, peer)
        store.memory.record(peer, [run("cut")])
        store.leave(peer)
        left = get(store, job_id)
        assert (left.state, left.attempts, left.crashes) == ("queued", 1, 0)
        assert store.memory.history()[0].state == "interrupted"

    def test_a_job_that_kills_workers_comes_to_run_alone(self, store: Store, kill: Kill) -> None:
        killer, bystander = add(store), add(store)
        claimed = []
        for _ in range(3):
            peer = store.join("")
            claimed.append(ids(claim(store, peer)))
            kill(peer)
            store.rescue()
        assert claimed == [[killer, bystander], [killer, bystander], [killer]]
        assert get(store, killer).state == "failed"
        peer = store.join("")
        assert store.queue.exchange(peer, [], demand(idle=False)) == Batch([], 0)
        assert ids(claim(store, peer)) == [bystander]

    def test_an_interrupted_run_is_taken_once(self, store: Store) -> None:
        peer = store.join("")
        store.memory.record(peer, [run("one"), run("other", handler="b"), run("fine", "succeeded")])
        store.leave(peer)
        taken = together(3, lambda _: ids(store.memory.take_interrupted(["a"])))
        assert sorted(taken) == [[], [], ["one"]]
        assert ids(store.memory.take_interrupted(["a", "b"])) == ["other"]

    def test_a_lease_has_one_holder(self, store: Store) -> None:
        one, other = store.join(""), store.join("")
        assert store.memory.lease(one, ["x", "y"]) == {"x", "y"}
        assert store.memory.lease(other, ["y", "z"]) == {"z"}
        assert store.memory.lease(one, ["x"]) == {"x"}
        assert store.memory.lease(other, ["x", "y", "z"]) == {"y", "z"}
        won = together(4, lambda _: store.memory.lease(store.join(""), ["prize"]))
        assert sum(map(len, won)) == 1

    def test_notes(self, store: Store) -> None:
        texts = {text: text for text in (*AWKWARD, "".join(map(str, range(5000))))}
        store.memory.note("files", texts)
        store.memory.note("other", {"007": "x", "7": "y"})
        assert store.memory.notes("files") == texts
        store.memory.note("files", dict.fromkeys(texts) | {"007": "changed", "absent": None})
        assert store.memory.notes("files") == {"007": "changed"}
        assert store.memory.notes("other") == {"007": "x", "7": "y"}
        assert store.memory.notes("none") == {}

    def test_every_way_of_queueing_wakes_listeners(self, store: Store, kill: Kill) -> None:
        peer, failed = store.join(""), finished(store, "failed", max_attempts=9)
        dumped = list(store.queue.dump())
        with expect_wake(store, "jobs"):
            store.queue.retry(failed)
        for state in ("retry", "released"):
            (held,) = claim(store, peer)
            with expect_wake(store, "jobs"):
                finish(store, peer, held, state)
        (held,) = claim(store, peer)
        with expect_wake(store, "jobs"):
            finish(store, peer, held, next_jobs=[job()])
        claim(store, peer)
        kill(peer)
        with expect_wake(store, "jobs"):
            store.rescue()
        with expect_wake(store, "jobs"):
            add(store)
        with expect_wake(store, "jobs"):
            store.queue.add_many([job(delay=60)])
        with expect_wake(store, "jobs"):
            store.queue.restore([dumped[0]._replace(state="queued")])

    def test_steering_wakes_listeners(self, store: Store) -> None:
        peer, job_id = store.join(""), add(store)
        claim(store, peer)
        with expect_wake(store, "control"):
            store.queue.cancel(job_id)
        with expect_wake(store, "control"):
            store.memory.note("control", {"pause": "all"})
        with expect_wake(store, "control"):
            store.leave(peer)

    def test_a_listener_that_has_stopped_hears_nothing(self, store: Store) -> None:
        heard: list[str] = []
        with expect_wake(store, "jobs"):
            stop = store.listen(heard.append)
            stop()
            stop()
            heard.clear()
            add(store)
        assert heard == []

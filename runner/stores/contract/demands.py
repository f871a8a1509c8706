"""What limits a claim: rooms, bytes, and jobs that may kill their worker."""

from __future__ import annotations

import random
from typing import Any

import pytest

from runner.stores.contract.support import add, claim, demand, finish, get, ids, job, slot
from runner.stores.protocol import Store
from runner.stores.records import Batch, Claim, Room
from runner.stores.selection import Selection


def _room(handlers: str, limit: int, free: int | None = None) -> Room:
    return Room(frozenset(handlers), limit, limit if free is None else free)


def _restore(store: Store, kinds: list[dict[str, Any]]) -> list[int]:
    """Add jobs that have a past."""
    model = get(store, add(store, "model"))
    store.jobs.restore(model._replace(handler="a")._replace(**kind) for kind in kinds)
    return ids(store.jobs.find(limit=len(kinds)))[::-1]


class DemandTests:
    def test_a_full_room_leaves_the_demand_to_other_handlers(self, store: Store) -> None:
        member = store.members.join("")
        added = ids(store.jobs.add([job(name) for name in "aaaabbbbcccc"]))
        rooms = [_room("ab", 3), _room("a", 1)]
        assert ids(claim(store, member, 5, rooms=rooms)) == [added[n] for n in (0, 4, 5, 8, 9)]
        batch = store.jobs.exchange(member, [], demand(rooms=[_room("ab", 0)]))
        assert (ids(batch.claims), batch.next_in, batch.held_back) == (added[10:], None, True)
        assert not store.jobs.exchange(member, [], demand()).held_back

    def test_a_last_attempt_keeps_its_turn_in_a_busy_room(self, store: Store) -> None:
        member = store.members.join("")
        first, last, _, elsewhere = add(store), add(store, max_attempts=1), add(store), add(store, "b")
        assert ids(claim(store, member, rooms=[_room("a", 9, free=1)])) == [first, elsewhere]
        assert store.jobs.exchange(member, [], demand(free=0)) == Batch([], held_back=True)
        assert ids(claim(store, member, 1)) == [last]

    @pytest.mark.parametrize("text", ["x" * 100, "漢" * 1500, "x" * 100_000], ids=len)
    def test_claims_stop_at_a_number_of_bytes(self, store: Store, text: str) -> None:
        member, size = store.members.join(""), len(text.encode())
        store.jobs.add_many([job("a", text)] * 5 + [job("a", "")])
        for max_bytes, count in ((1, 1), (3 * size - 1, 2)):
            batch = store.jobs.exchange(member, [], demand(max_bytes=max_bytes))
            assert ([each.arguments for each in batch.claims], batch.held_back) == ([text] * count, True)
        assert [each.arguments for each in claim(store, member, max_bytes=2 * size)] == [text, text, ""]

    def test_a_suspect_shares_a_member_only_with_ordinary_jobs(self, store: Store) -> None:
        one, other, third = (store.members.join("") for _ in range(3))
        suspects = _restore(store, [{"crashes": 2}] * 2 + [{"crashes": 1, "attempts": 2}])
        fragile = _restore(store, [{"crashes": 1}, {"max_attempts": 1}])
        ordinary = add(store)
        held = claim(store, one)
        assert ids(held) == [suspects[0], ordinary]
        assert store.jobs.exchange(one, [], demand()) == Batch([], held_back=True)
        assert ids(claim(store, other)) == [suspects[1]]
        urgent = add(store, max_attempts=1, priority=1)
        assert ids(claim(store, third)) == [urgent, *fragile]
        assert claim(store, third) == []
        finish(store, one, held[0])
        assert ids(claim(store, one)) == [suspects[2]]

    @pytest.mark.parametrize("seed", range(6))
    def test_claims_are_those_that_a_walk_down_the_whole_queue_gives(self, store: Store, seed: int) -> None:
        pick = random.Random(seed).choice
        choices: dict[str, list[Any]] = {
            "handler": [*"aaaabc"],
            "queue": [*"xxy"],
            "priority": [0, 0, 0, 1],
            "crashes": [0] * 30 + [1, 2],
            "attempts": [0] * 20 + [2],
        }
        added = _restore(store, [{name: pick(each) for name, each in choices.items()} for _ in range(300)])
        due = [
            Claim(*each[:3], each.queue, each.priority, each.attempts + 1, each.max_attempts, each.crashes)
            for each in sorted(store.jobs.find(limit=len(added)), key=lambda each: (-each.priority, each.id))
        ]
        for _ in range(8):
            rooms = [_room(names, pick([0, 2, 9, 99]), pick([1, 99])) for names in ("a", "ab", "bc")]
            asked = demand(pick([1, 7, 60]), free=pick([3, 60]), rooms=rooms[: pick(range(4))])
            claims = store.jobs.exchange(store.members.join(""), [], asked).claims
            assert claims == Selection(asked).fit(due)
            due = [each for each in due if each not in claims]

    def test_long_names_work_everywhere(self, store: Store) -> None:
        pick = random.Random(0).randrange  # at random, so that no database can compress it
        name = "".join(chr(pick(0x20000, 0x2A000)) for _ in range(1000))
        member, mine = store.members.join(""), frozenset([name])
        add(store, name, queue=name, delay=3600)
        job_id = add(store, name, queue=name, key=name, label=name)
        assert add(store, name, key=name) == job_id
        finish(store, member, claim(store, member, handlers=mine, queues=mine)[0], "failed")
        assert ids(store.jobs.find("failed", name, name)) == [job_id]
        assert store.members.lease(member, [name]) == {name}
        asked = [slot(each, 100, key=name, handler=name, state="missed") for each in ("one", "two")]
        assert store.schedules.fire(member, asked) == ["recorded", "taken"]
        assert (len(store.history.find(name)), store.history.summaries()[0].handler) == (2, name)

    @pytest.mark.parametrize("when", [1e300, float("inf"), float("-inf"), float("nan")])
    def test_no_time_stops_a_worker_or_a_listing(self, store: Store, when: float) -> None:
        member = store.members.join("")
        add(store)
        finish(store, member, claim(store, member)[0], "retry", delay=when)
        add(store, at=when)
        store.jobs.add_many([job(delay=when)])
        assert (store.jobs.exchange(member, [], demand()).next_in or 0) <= 86400
        assert [0 < each.run_at < 3e11 for each in store.jobs.find()] == [True] * 3

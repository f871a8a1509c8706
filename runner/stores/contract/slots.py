"""Firing each slot once."""

from __future__ import annotations

from typing import Any

from runner.stores.contract.support import (
    run,
    slot,
    together,
)
from runner.stores.protocol import CORRECTED_CLOCK, Store
from runner.stores.records import Retention


class SlotTests:
    def test_only_an_unseen_key_takes_the_given_slot(self, store: Store) -> None:
        assert store.schedules.slots({}) == {}
        assert store.schedules.slots({"a": 1800000000.123456}) == {"a": 1800000000.123456}
        assert store.schedules.slots({"a": 5.0, "b": 7.0}) == {"a": 1800000000.123456, "b": 7.0}

    def test_a_slot_fires_once_and_never_after_a_later_one(self, store: Store) -> None:
        member = store.members.join("")
        slots = [slot("first", 100), slot("same", 100), slot("next", 101), slot("older", 99)]
        assert store.schedules.fire(member, slots) == ["recorded", "taken", "recorded", "taken"]
        assert store.schedules.fire(store.members.join(""), [slot("again", 100)]) == ["taken"]
        assert store.history.find() == [slots[2].run, slots[0].run]
        assert store.schedules.slots({}) == {"a": 101}

    def test_racing_daemons_fire_each_slot_once(self, store: Store) -> None:
        def daemon(number: int) -> list[int]:
            member = store.members.join("")
            verdicts = {
                at: store.schedules.fire(member, [slot(f"{number}-{at}", at, "allow")]) for at in range(15)
            }
            return [at for at, verdict in verdicts.items() if verdict == ["recorded"]]

        assert sorted(at for fired in together(4, daemon) for at in fired) == list(range(15))

    def test_a_corrected_clock_starts_afresh(self, store: Store) -> None:
        member = store.members.join("")
        store.schedules.slots({"a": 100 + CORRECTED_CLOCK})
        assert store.schedules.fire(member, [slot("near", 100), slot("far", 99)]) == ["taken", "recorded"]
        assert store.schedules.slots({}) == {"a": 99}

    def test_overlap_holds_across_members_and_along_chains(self, store: Store) -> None:
        one, other = store.members.join(""), store.members.join("")
        store.history.record(one, [run("step", handler="b", origin="a")])
        assert store.schedules.fire(other, [slot("queued", 200, "queue")]) == ["busy"]
        assert (store.schedules.slots({}), store.history.find("a")) == ({}, [])
        assert store.schedules.fire(other, [slot("skipped", 200)]) == ["skipped"]
        assert (store.schedules.slots({}), store.history.find("a")[0].state) == ({"a": 200}, "skipped")
        assert (
            store.schedules.fire(one, [slot("own", 250, state="missed"), slot("own2", 251)])
            == ["recorded"] * 2
        )
        assert store.schedules.fire(other, [slot("missed", 300, "queue", state="missed")]) == ["recorded"]
        store.history.record(one, [run("own2", "failed", 251)])
        assert store.schedules.fire(other, [slot("poke", 301, key=None)]) == ["skipped"]
        assert store.schedules.fire(other, [slot("allowed", 400, "allow")]) == ["recorded"]
        store.history.record(one, [run("step", "succeeded", handler="b", origin="a")])
        assert store.schedules.fire(other, [slot("free", 500, "queue")]) == ["recorded"]

    def test_only_rivals_count_for_overlap(self, store: Store) -> None:
        one, other, third = (store.members.join("") for _ in range(3))
        store.history.record(one, [run("going")])
        asked = [slot(str(n), 200 + n)._replace(rivals=each) for n, each in enumerate([[], [third], [one]])]
        assert store.schedules.fire(other, asked) == ["recorded", "recorded", "skipped"]

    def test_after_a_step_back_each_slot_fires_once_more(self, store: Store) -> None:
        one, other = store.members.join(""), store.members.join("")
        store.schedules.slots({"a": 8000})

        def fire(member: int, at: float, stepped_back: float | None = 8000, **more: Any) -> str:
            asked = slot(f"{member} {at}", at, "allow", **more)._replace(stepped_back=stepped_back)
            return store.schedules.fire(member, [asked])[0]

        assert [fire(one, 800, None), fire(one, 800, 7999), fire(one, 7940)] == ["taken"] * 3
        assert [fire(one, 800), fire(other, 800), fire(one, 800)] == ["recorded", "taken", "recorded"]
        assert [fire(other, 801), fire(one, 801), fire(one, 1000)] == ["recorded", "taken", "recorded"]
        assert fire(other, 802, started_at=1000) == "taken"  # it is only late
        assert len(store.history.find()) == 3

    def test_a_slot_without_a_key_moves_none(self, store: Store) -> None:
        pokes = [slot(name, 100, key=None, scheduled_at=None) for name in ("one", "two")]
        assert store.schedules.fire(store.members.join(""), pokes) == ["recorded", "recorded"]
        assert store.schedules.slots({}) == {}

    def test_asking_again_gives_the_same_answer(self, store: Store) -> None:
        member = store.members.join("")
        store.history.record(store.members.join(""), [run("elsewhere", handler="b")])
        slots = [
            slot("fired", 100),
            slot("missed", 101, state="missed"),
            slot("own skip", 102, state="skipped"),
            slot("poke", 103, key=None),
            slot("much later", 103 + 2 * CORRECTED_CLOCK),
            slot("skipped", 104, key="b", handler="b"),
        ]
        verdicts = store.schedules.fire(member, slots)
        written = store.history.find(), store.history.summaries()
        assert verdicts == store.schedules.fire(member, slots) == [*["recorded"] * 5, "skipped"]
        assert (store.history.find(), store.history.summaries()) == written

    def test_many_slots_at_once_outlast_their_history(self, store: Store) -> None:
        member = store.members.join("")
        slots = [slot(f"run {n}", 100, key=str(n), handler=str(n), state="skipped") for n in range(2050)]
        assert store.schedules.fire(member, slots) == ["recorded"] * 2050
        store.prune(Retention(runs_per_handler=1, run_age=0))
        assert store.history.find() == []
        assert (
            store.schedules.fire(member, [slot(f"new {n}", 100, key=str(n)) for n in range(2050)])
            == ["taken"] * 2050
        )

"""Stored schedules, the jobs that slots store, and backfills."""

from __future__ import annotations

from typing import Any

from runner.stores.contract.support import add, claim, expect_wake, finish, job, run, slot, together
from runner.stores.protocol import Store
from runner.stores.records import JobFilter, ScheduleRecord, Snapshot, Wait
from runner.stores.stored_schedules import Backfill, ScheduleChange, ScheduleCount


def record(name: str, due_at: float | None = 100.0, **more: Any) -> ScheduleRecord:
    return ScheduleRecord(name, "a", "job", "rules", False, 1, 0.0, due_at, due_at)._replace(**more)


def put(store: Store, *records: ScheduleRecord) -> None:
    assert all(store.schedules.change([ScheduleChange(each, None) for each in records]))


def backfill(*slots: float, **more: Any) -> Backfill:
    return Backfill([job(scheduled_at=at, series="a") for at in slots], ["b"])._replace(**more)


class StoredScheduleTests:
    def test_a_change_needs_the_revision_that_it_replaces(self, store: Store) -> None:
        put(store, record("x"))
        new = record("x", 200, revision=2, paused=True)
        changes = [ScheduleChange(new, replaces, job()) for replaces in (None, 5, 1, 1)]
        assert store.schedules.change(changes) == [False, False, True, False]
        assert (store.schedules.get("x"), len(store.jobs.find())) == (new, 1)
        assert (store.schedules.delete("x"), store.schedules.delete("x")) == (True, False)
        assert store.schedules.change([ScheduleChange(new, 2, job())]) == [False]
        assert (store.schedules.get("x"), len(store.jobs.find())) == (None, 1)

    def test_racing_daemons_store_one_job_and_one_record(self, store: Store) -> None:
        put(store, record("x"))

        def daemon(number: int) -> bool:
            lost = [run(str(number), "skipped")]
            return store.schedules.change([ScheduleChange(record("x", revision=2), 1, job(), lost)])[0]

        assert sum(together(4, daemon)) == len(store.jobs.find()) == len(store.history.find()) == 1

    def test_schedules_are_found_by_time_and_by_name(self, store: Store) -> None:
        assert store.schedules.next_due() is None
        paused = record("50%", None, paused=True, handler="b")
        late, early = record("Late_é", 300, since=250.0), record("early", 100)
        put(store, late, early, paused)
        table = store.schedules
        assert (table.next_due(), table.due(299, 9), table.due(300, 9)) == (100, [early], [early, late])
        assert (table.find(), table.find(after="50%", limit=1)) == ([paused, late, early], [late])
        assert [table.find(search=each) for each in ("%", "lATE_é", "e_r")] == [[paused], [late], []]
        assert (table.find("b"), table.ahead(200, "", 9), table.ahead(200, "M", 9)) == ([paused], [late], [])
        assert table.counts() == [ScheduleCount("a", 2, 0, 100), ScheduleCount("b", 1, 1, None)]

    def test_a_schedule_that_is_now_the_next_wakes_daemons(self, store: Store) -> None:
        for name, due_at in (("first", 200), ("earlier", 100)):
            with expect_wake(store, "control"):
                put(store, record(name, due_at))

    def test_a_snapshot_brings_its_schedules(self, store: Store) -> None:
        put(store, record("own", since=90.0))
        store.jobs.restore([], Snapshot("receipt", {}, {}, [record("own", 5), record("new")]))
        assert store.schedules.find() == [record("new"), record("own", since=90.0)]

    def test_a_slot_stores_its_job_unless_the_series_is_busy(self, store: Store) -> None:
        member = store.members.join("")

        def fire(at: float, overlap: str) -> str:
            asked = slot(f"{at}{overlap}", at, overlap)._replace(job=job(series="a", scheduled_at=at))
            return store.schedules.fire(member, [asked])[0]

        verdicts = [fire(1, "skip"), fire(1, "allow"), fire(2, "skip"), fire(3, "queue")]
        assert verdicts == ["recorded", "taken", "skipped", "busy"]
        assert [each.state for each in store.history.find()] == ["skipped"]
        assert store.schedules.fire(member, [slot("here", 3, "queue")]) == ["busy"]
        finish(store, member, claim(store, member)[0], next_jobs=[job("b", series="a")])
        assert (fire(3, "queue"), store.schedules.busy(["a", "c"])) == ("busy", {"a"})
        finish(store, member, claim(store, member)[0])
        assert (fire(3, "queue"), fire(4, "allow")) == ("recorded", "recorded")
        assert [each.scheduled_at for each in store.schedules.slot_jobs("a", 9)] == [4, 3, 1]
        assert [each.scheduled_at for each in store.schedules.last_jobs(["a", "c"]).values()] == [1]

    def test_a_job_is_added_alone_or_not_at_all(self, store: Store) -> None:
        store.history.record(store.members.join(""), [run("going", handler="b")])
        added = [store.schedules.add_alone(job(series=name)) for name in "aab"]
        assert [each is not None for each in added] == [True, False, False]

    def test_a_backfill_leaves_out_what_is_unfinished_or_done(self, store: Store) -> None:
        member = store.members.join("")
        runs = [run("1", "succeeded", 1), run("2", "failed", 2), run("3", at=3), run("4", "succeeded", 4)]
        store.history.record(member, [*runs, run("4b", "failed", 4, "b", origin="a"), run("5", "missed", 5)])
        add(store, scheduled_at=6.0, series="a")
        add(store, scheduled_at=7.0, series="another")
        asked = backfill(*range(1, 8))
        assert store.schedules.still_to_run(asked._replace(again=True)) == [1, 2, 4, 5, 7]
        assert [each.scheduled_at for each in store.schedules.add_backfill(asked)] == [2, 4, 5, 7]
        assert store.schedules.add_backfill(asked) == []

    def test_a_backfill_says_what_it_waits_for_and_takes_turns_after_a_dump(self, store: Store) -> None:
        member = store.members.join("")
        added = [each.id for each in store.schedules.add_backfill(backfill(1, 2, 3, concurrency=1))]
        assert store.jobs.why_waiting(added) == dict.fromkeys(added[1:], Wait("backfill"))
        assert store.jobs.held_back() == [("default", "a", "backfill", 2)]
        dumped = list(store.jobs.dump())
        store.jobs.cancel_all(JobFilter())
        store.jobs.restore(dumped)
        for at in (1, 2, 3):
            (held,) = claim(store, member)
            assert held.scheduled_at == at
            finish(store, member, held)

    def test_a_backfill_goes_in_order_as_chains_end(self, store: Store) -> None:
        member = store.members.join("")
        added = store.schedules.add_backfill(backfill(1, 2, 3, 4, 5, concurrency=2))
        assert store.schedules.still_to_run(backfill(1, 2, 3, 4, 5)) == []
        one, two = claim(store, member)
        finish(store, member, one, next_jobs=[job("b", series=one.series, scheduled_at=1.0)])
        (step,) = claim(store, member)
        store.jobs.cancel(added[2].id)
        finish(store, member, step)
        assert [each.scheduled_at for each in claim(store, member)] == [4]
        finish(store, member, two, "failed")
        assert [each.scheduled_at for each in claim(store, member)] == [5]
        assert store.schedules.busy(["a"]) == set()

"""`caller.backfill`."""

from datetime import date, datetime

import pytest
from source_helpers import HandClock

from runner import Fail, Runner, UsageError, after, cron, periodic, then
from runner.monitor import steering


class Etl(Runner):
    def __init__(self):
        self.seen, self.broken = [], set()

    @cron("0 2 * * *", tz="Europe/Paris")
    @then("load")
    def nightly(self, ctx):
        self.seen.append((ctx.since.day, ctx.scheduled_at.day))

    def on_load(self, ctx):
        self.seen.append(ctx.scheduled_at.day)
        if ctx.scheduled_at.day in self.broken:
            raise Fail("bad day")

    @periodic(60)
    def minutely(self): ...

    @periodic(60, align=False)
    def drifting(self): ...


def test_slots_run_oldest_first_and_only_those_not_done(each_store, periodic_caller):
    caller = periodic_caller(etl := Etl(), store=each_store, clock=HandClock())
    etl.broken = {3}
    assert len(caller.backfill(Etl.nightly, "2030-01-02", date(2030, 1, 3))) == 2
    assert len(caller.backfill("Etl.nightly", "2030-01-02", datetime(2030, 1, 4, 2))) == 1
    caller.work(drain=True)
    assert etl.seen == [(1, 2), 2, (2, 3), 3, (3, 4), 4]
    etl.seen.clear()
    assert len(caller.backfill("Etl.nightly", "2030-01-02", "2030-01-04")) == 1
    assert len(caller.backfill("Etl.nightly", "2030-01-02", "2030-01-04", again=True)) == 2
    caller.work(drain=True)
    assert etl.seen == [(2, 3), 3, (1, 2), 2, (3, 4), 4]


def test_a_stored_schedule_is_backfilled_by_its_name(periodic_caller):
    caller = periodic_caller(etl := Etl(), store=":memory:", clock=HandClock())
    caller.schedules.set("customer 7", "load", cron="@daily")
    jobs = caller.backfill("customer 7", "2030-01-05", "2030-01-07")
    caller.work(drain=True)
    assert (etl.seen, jobs[0].label) == ([5, 6, 7], "customer 7")
    assert caller.backfill("customer 7", "2030-01-05", "2030-01-07") == []


@pytest.mark.parametrize(
    ("which", "start", "end", "complaint"),
    [
        ("Etl.nightly", "2030-01-05", "2030-01-01", "after the end. Swap them, for 5 slots"),
        ("Etl.nightly", "2030-01-01", "2030-01-09", "3 slots in the future"),
        ("Etl.minutely", "2029-12-28", "2030-01-06", "14,400 slots, and the most is 10,000"),
        ("Etl.minutely", "1980-01-01", "2030-01-06", "at least 100,000 slots"),
        ("Etl.nightly", "yesterday", "2030-01-01", "a date or a time"),
        ("Etl.drifting", "2030-01-01", "2030-01-02", "no slots in the past"),
        ("load", "2030-01-01", "2030-01-02", "has no schedule"),
        ("Etl.nigthly", "2030-01-01", "2030-01-02", "Did you mean"),
    ],
)
def test_bad_input_is_refused(periodic_caller, which, start, end, complaint):
    caller = periodic_caller(Etl, store=":memory:", clock=HandClock())
    with pytest.raises(UsageError, match=complaint):
        caller.backfill(which, start, end)
    assert caller.jobs.list() == []


@pytest.mark.parametrize("name", ["Etl.nightly", "Etl.minutely"])
def test_a_producer_with_no_code_goes_by_what_a_daemon_listed(periodic_caller, tmp_path, name):
    daemon = periodic_caller(Etl, store=tmp_path / "state.db", tz="Asia/Tokyo")
    daemon.tick()
    span = "2024-03-30 01:58", "2024-03-30 02:02"
    assert steering.backfill(daemon.store, name, *span) == (1 if name == "Etl.nightly" else 5)
    assert daemon.backfill(name, *span) == []
    with pytest.raises(UsageError, match="where its code is loaded"):
        steering.backfill(daemon.store, "Etl.drifting", *span)


def test_a_slot_whose_join_waits_for_a_failed_job_has_ended_and_is_run_again(each_store, periodic_caller):
    class Joined(Etl):
        @after("load")
        def publish(self, ctx):
            published.append(ctx.scheduled_at.day)

    published, etl = [], Joined()
    etl.broken = {2}
    caller = periodic_caller(etl, store=each_store)
    span = Joined.nightly, "2024-03-01", "2024-03-03"
    caller.backfill(*span)
    assert caller.backfill(*span) == []
    caller.work(drain=True)
    etl.broken = set()
    assert len(caller.backfill(*span)) == 1
    caller.work(drain=True)
    assert (published, caller.backfill(*span)) == ([1, 3, 2], [])

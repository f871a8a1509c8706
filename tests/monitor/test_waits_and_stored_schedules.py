"""`status` says why jobs wait and lists stored schedules, and `health` watches over those."""

import time

from monitor_support import address_fixture, command, join, publish, store_fixture  # noqa: F401

from runner import monitor
from runner.monitor import steering
from runner.stores.contract.support import run
from runner.stores.records import Demand, JobLimit, NewJob, ScheduleRecord
from runner.stores.stored_schedules import ScheduleChange


def test_status_says_why_jobs_wait(store, address):
    member = join(store, "later", "held", "capped", "keyed", "free")
    store.jobs.add([NewJob(name, "{}", 3) for name in ("held", "lost", "free", *["capped"] * 3)])
    store.jobs.add([NewJob("later", "{}", 3, delay=600), keyed := NewJob("keyed", "{}", 3, key="k")])
    demand = Demand(frozenset({"capped", "keyed"}), None, 9, 9, limits={"capped": JobLimit(1)})
    store.jobs.exchange(member, [], demand)
    store.jobs.add([keyed._replace(if_key_in_use="replace")])
    steering.pause(store, "held")
    waiting = command(address, "status", "--json")["waiting"]
    assert [(each["handler"], each["reason"], each["jobs"]) for each in waiting] == [
        *[("lost", "no worker", 1), ("held", "pause", 1), ("capped", "limit", 2)],
        *[("keyed", "key", 1), ("later", "delay", 1)],
    ]
    assert "2 queued jobs of capped in the queue 'default' wait at its @limit." in command(address, "status")


def test_stored_schedules_are_listed_and_reported_when_overdue_or_their_handler_has_gone(store, address):
    def put(name, handler, due_at):
        record = ScheduleRecord(name, handler, "{}", "{}", due_at is None, 1, 0.0, due_at, due_at)
        store.schedules.change([ScheduleChange(record, None)])

    join(store, "a")
    put("one", "a", time.time() + 600)
    put("two", "gone", None)
    assert monitor.problems(store) == [] and "STORED SCHEDULES OF" in command(address, "status")
    counts = command(address, "status", "--json")["stored_schedules"]
    assert [(each["handler"], each["schedules"], each["paused"]) for each in counts] == [
        ("a", 1, 0),
        ("gone", 1, 1),
    ]
    put("three", "gone", time.time() - 600)
    overdue, gone = monitor.problems(store)
    assert "No daemon has fired a stored schedule" in overdue and "gone has gone, but has 1 stored" in gone


def test_health_fails_once_a_queued_slot_hangs_and_has_cost_another(store, monkeypatch):
    member = join(store, "a")
    publish(store, "a", queued="default")
    (job,) = store.jobs.add([NewJob("a", "{}", 3, scheduled_at=time.time(), series="a")])
    monkeypatch.setattr(monitor.health, "_SCHEDULE_SECONDS", -60)
    monkeypatch.setattr(monitor.health, "_TIMES_USUAL", 0)
    assert monitor.problems(store) == []
    store.history.record(member, [run("r", "skipped", job.enqueued_at + 1)])
    assert f"a is losing slots, because job {job.id}" in monitor.problems(store)[0]

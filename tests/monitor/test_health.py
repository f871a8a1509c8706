"""If `health` passes, due work is being done."""

import json
import time
from datetime import UTC, datetime

import pytest
from monitor_support import address_fixture, command, join, page, publish, store_fixture  # noqa: F401
from support import wait_until

from runner import PeriodicCaller, Runner, cron, first_run, monitor, populate, repeat, trigger, watch
from runner.monitor import steering
from runner.runtime import messages
from runner.stores.contract.support import add, job, run

HOUR = 3600


@pytest.fixture
def now():
    return time.time()


def test_what_a_process_reports_fails_health_and_the_page_alike(store, address):
    join(store)
    assert command(address, "health") == "Healthy.\n" and "All is well" in page(store, "/")
    for _ in range(2):
        join(store, problems=["a is in the way of b.", "The file x.py is broken."])
    assert command(address, "health", code=1) == "a is in the way of b.\nThe file x.py is broken.\n"
    shown = page(store, "/")
    assert "Not healthy" in shown and "a is in the way of b." in shown and "All is well" not in shown


def test_a_slot_missed_for_want_of_a_daemon_is_a_problem_until_the_handler_is_back(store, address, now):
    join(store, "other")
    join(store, "a", kind="worker")
    publish(store, "a", [now - HOUR, now - 60, now + HOUR])
    store.schedules.slots({"a": now - HOUR})
    (problem,) = monitor.problems(store)
    assert f"a missed its slot at {datetime.fromtimestamp(now - 60, UTC):%Y-%m-%d %H:%M:%S} UTC" in problem
    assert "/srv/b" in problem and "`runner forget a`" in problem
    assert problem in page(store, "/")
    join(store, "a", stopping=True)
    assert monitor.problems(store) == [problem]
    join(store, "a")
    assert monitor.problems(store) == []


def test_only_a_slot_that_should_have_fired_and_did_not_is_missed(store, now):
    member = join(store)
    for name in ("fired", "stacked", "ran", "paused", "ran_as_job", "named"):
        publish(store, name, [now - 60, now + HOUR])
    publish(store, "early", [now + HOUR])
    publish(store, "ended", [now - 60])
    publish(store, "removed", [now - 60], home=None)
    store.schedules.slots({"fired": now - 60, "ended": now - 60, "named#x": now - 60})
    store.schedules.slots({"stacked#0": now - HOUR, "stacked#1": now - 60})
    store.history.record(member, [run("1", "succeeded", now - 59, "ran")])
    store.history.record(member, [run("2", "failed", now - 30, "ran_as_job", source="job", job_id=1)])
    steering.pause(store, "paused")
    assert [problem.split()[0] for problem in monitor.problems(store)] == ["named", "ran_as_job"]


def test_a_quick_schedule_that_outran_its_published_slots_is_missed_too(store, now):
    join(store)
    publish(store, "a", [now - 12 + step / 20 for step in range(12)])
    store.schedules.slots({"a": now - 10})
    assert monitor.problems(store)[0].startswith("a missed every slot after")


TICKING = """
    import sys
    from runner import PeriodicCaller, Runner, periodic

    class Clock(Runner):
        @periodic("200ms")
        def tick(self): ...

    PeriodicCaller(Clock, store=sys.argv[1]).run()
"""


@pytest.mark.parametrize("address", ["sqlite"], indirect=True)  # which sees a death at once
def test_one_of_two_daemons_is_killed(store, address, script):
    join(store)
    program = script(TICKING, address)
    slots = wait_until(lambda: store.notes.get(messages.UPCOMING).get("Clock.tick"))
    wait_until(lambda: store.history.find(state="succeeded"))
    assert monitor.problems(store) == []
    program.kill()
    publish(store, "Clock.tick", json.loads(slots), **monitor.listings(store)["Clock.tick"])
    assert wait_until(lambda: monitor.problems(store))[0].startswith("Clock.tick missed ")
    command(address, "forget", "Clock.tick")
    assert monitor.problems(store) == []


def test_loops_watches_and_triggers_need_a_daemon_all_the_time(store, tmp_path, now):
    class Gone(Runner):
        def values(self):
            yield from ()

        @repeat(delay="1h")
        def loop(self): ...

        @populate("item", delay="1h")
        def feed(self):
            return []

        def on_item(self, item): ...

        @trigger("values")
        def hear(self, event): ...

        @cron("0 3 1 1 *")
        @watch(tmp_path, "*.csv")
        def load(self): ...

        @repeat(times=2)
        def twice(self): ...

        @first_run
        def once(self): ...

    with PeriodicCaller(Gone, store=":memory:", tz="UTC", graceful=False) as caller:
        caller.start()
        for name, listing in wait_until(lambda: monitor.listings(caller.store)).items():
            publish(store, name, **listing | {"home": "/srv/b"})
    member = join(store)
    named = [problem.split()[0] for problem in monitor.problems(store)]
    assert named == ["Gone.feed", "Gone.hear", "Gone.load", "Gone.loop"]
    store.history.record(member, [run("1", "interrupted", now - HOUR, "Gone.loop", finished_at=time.time())])
    assert not any("Gone.loop" in problem for problem in monitor.problems(store))  # it may be restarting


def test_workers_alone_are_enough_once_the_sourced_handler_has_left_its_folder(store):
    join(store, kind="worker")
    publish(store, "a")
    assert monitor.problems(store) == ["No daemon is alive, only workers, so nothing fires a."]
    publish(store, "a", home=None)
    assert monitor.problems(store) == []


def test_forget_drops_what_is_expected_and_keeps_what_happened(store, address, now):
    member = join(store, "live")
    for name in ("a", "b", "live"):
        publish(store, name, [now - 60])
    store.history.record(member, [run("first", "succeeded", now - HOUR)])
    waiting = add(store, delay=HOUR)
    steering.pause(store, "b")

    assert "the daemon 1 on here has it" in command(address, "forget", "a", "live", code=2)
    assert "unknown handler 'liv'" in command(address, "forget", "a", "liv", code=2)
    assert "unknown handler '*'" in command(address, "forget", "*", code=2)
    assert "a missed" in command(address, "health", code=1)

    assert command(address, "forget", "b", "a").startswith("Forgot a, b.")
    command(address, "health")
    assert [*monitor.listings(store)] == [*store.notes.get(messages.UPCOMING)] == ["live"]
    assert store.notes.get(messages.CONTROL) == {}
    assert [each["id"] for each in command(address, "history", "a", "--json")] == ["first"]
    assert store.jobs.get(waiting).state == "queued"
    assert "nothing was poked" in command(address, "poke", "a", code=1)


@pytest.fixture
def later(monkeypatch):
    """Makes every job that is due count as overdue."""
    return lambda: monkeypatch.setattr(monitor.unattended, "_JOB_SECONDS", -1)


def test_jobs_that_no_process_can_take_are_a_problem_after_a_minute(store, later):
    join(store, "a", "b", kind="worker", queues=["default"])
    join(store, "leaving", kind="worker", stopping=True)
    for handler in ("a", "unloaded", "paused", "leaving"):
        add(store, handler)
    add(store, "b", queue="bulk")
    add(store, "delayed", delay=HOUR)
    steering.pause(store, "paused")
    assert monitor.problems(store) == []
    later()
    found = monitor.problems(store)
    assert sorted(problem.split()[2] for problem in found) == ["b", "leaving", "unloaded"]
    assert "'bulk'" in found[0] and all("no live process can take them" in problem for problem in found)


def test_jobs_that_only_stuck_workers_can_take_are_a_problem(store, later):
    running = [{"handler": "hang", "run_id": "1", "job_id": 1, "age": HOUR, "overdue": False}]
    join(store, "a", "b", "hang", kind="worker", stuck_jobs=["a", "hang"], running=running)
    add(store, "b")
    later()
    assert monitor.problems(store) == []
    add(store, "a")
    (problem,) = monitor.problems(store)
    assert problem.startswith("Jobs of a ") and "stuck in jobs of hang" in problem
    join(store, "a", kind="worker")
    assert monitor.problems(store) == []


def test_a_reload_does_not_hide_a_stuck_worker(store, later):
    def join_family(replica_id, **heartbeat):
        (like,) = [each for each in store.members.alive() if each.id == member]
        new = store.members.join(
            json.dumps(json.loads(like.profile) | {"replica_id": replica_id, "queues": None})
        )
        store.members.heartbeat(new, json.dumps(json.loads(like.heartbeat) | heartbeat))

    member = join(store, "a", kind="worker", queues=[])
    join_family("one", stopping=True, stuck_jobs=["a"])
    join_family("one")
    add(store, "a")
    later()
    assert len(monitor.problems(store)) == 1
    join_family("another")
    assert monitor.problems(store) == []


def test_newer_jobs_neither_hide_an_overdue_one_nor_pass_for_one(store, now):
    join(store)
    add(store, at=now - 90)
    store.jobs.add_many(job(delay=HOUR) for _ in range(500))
    store.jobs.add_many(job("fresh") for _ in range(500))
    (problem,) = monitor.problems(store)
    assert problem.startswith("Jobs of a ")

"""How the command and the page show lost processes, attempts, and records that stand for several."""

import time

import pytest
from monitor_support import address_fixture, command, join, page, publish, store_fixture  # noqa: F401
from support import wait_until

from runner import monitor
from runner.stores.contract.support import add, claim, finish, run

BUSY = """
    import sys, threading
    from runner import PeriodicCaller, Runner, cron, thread

    class Shop(Runner):
        @thread
        @cron("0 3 1 1 *")
        def backup(self):
            threading.Event().wait()

        def on_send(self):
            threading.Event().wait()

    caller = PeriodicCaller(Shop, store=sys.argv[1]).start()
    caller.poke("Shop.backup")
    caller.enqueue("send")
    input()
"""


def everywhere(store, address, running, job):
    """Each text and each JSON object that tells of the run or the job."""
    commands = [["status"], ["history"], ["jobs", "list"], ["jobs", "show", job.id]]
    status, *lists, shown = (command(address, *each, "--json") for each in commands)
    paths = ["/", "/runs", "/jobs", f"/run?id={running.id}", f"/jobs/{job.id}"]
    paths += [f"/handler?name={record.handler}" for record in (running, job)]
    texts = [command(address, *each) for each in commands] + [page(store, path) for path in paths]
    return texts, [*status["handlers"], *lists[0], *lists[1], shown]


def test_whoever_looks_is_told_that_the_only_daemon_is_gone(store, address, script, monkeypatch):
    store.migrate()
    program = script(BUSY, address, stdin=-1)
    (running,) = wait_until(lambda: store.history.find(state="running"))
    (job,) = wait_until(lambda: store.jobs.find("running"))
    texts, objects = everywhere(store, address, running, job)
    assert not any("gone" in text for text in texts) and not any(each["process_gone"] for each in objects)

    program.kill()
    if address.startswith("postgres"):
        monkeypatch.setattr(type(store.members), "dead_after", 0.1)
    wait_until(lambda: not monitor.processes(store))
    texts, objects = everywhere(store, address, running, job)
    assert all("gone" in text for text in texts), texts
    assert [each["process_gone"] for each in objects] == [True] * 5
    assert (store.history.find(), store.jobs.find()) == ([running], [job])  # looking wrote nothing


def test_the_work_of_a_silent_process_is_not_plainly_running(store, address, monkeypatch):
    member = join(store, "a")
    store.history.record(member, [running := run("r", at=time.time())])
    add(store, arguments="{}")
    (job,) = claim(store, member)
    monkeypatch.setattr(monitor.members, "STALLED_SECONDS", -1)
    texts, objects = everywhere(store, address, running, job)
    assert all("not answering" in text for text in texts), texts
    assert all(each["process_silent"] and not each["process_gone"] for each in objects)


@pytest.mark.parametrize("end", ["succeeded", "failed"])
def test_a_job_keeps_its_earlier_errors(store, address, end):
    member, number = join(store, "a"), add(store)
    for error in ("OSError: first", "OSError: second"):
        finish(store, member, *claim(store, member), "retry", error=error)
    finish(store, member, *claim(store, member), end, error="OSError: last" if end == "failed" else None)
    add(store)
    finish(store, member, *claim(store, member), "retry", error="OSError: other", delay=60)

    retried = command(address, "history", "--job", number, "--state", "retried", "--json")
    assert [(each["job_id"], each["attempts"]) for each in retried] == [(number, 2), (number, 1)]
    assert f"job {number}" in command(address, "history", "a")
    assert f"job {number} OSError: first" in page(store, "/runs?state=retried")
    assert "OSError: first" in page(store, f"/run?id={retried[1]['id']}")
    earlier = command(address, "jobs", "show", number, "--json")["earlier_errors"]
    assert [each["error"] for each in earlier] == ["OSError: first", "OSError: second"]
    for shown in (command(address, "jobs", "show", number), page(store, f"/jobs/{number}")):
        counts = [shown.count(f"OSError: {word}") for word in ("first", "second", "last", "other")]
        assert counts == [1, 1, end == "failed", 0]
    assert "handler needs attention" not in page(store, "/")


def test_a_handler_with_only_jobs_is_not_said_to_have_no_failures(store, address):
    member = join(store, "a")
    publish(store, "a", when=[], sourced=False, zone=None)
    add(store)
    finish(store, member, *claim(store, member), "failed", error="OSError")
    shown = page(store, "/handler?name=a")
    assert "Jobs 1 failed" in shown and " 0 failed" not in shown
    row, below = command(address, "status").partition("\na ")[2].splitlines()[:2]
    assert "0" not in row and "Jobs: 1 failed" in below
    assert command(address, "status", "--json")["handlers"][0]["jobs"]["failed"] == 1


def test_a_record_says_how_many_it_stands_for(store, address):
    store.history.record(join(store, "a"), [run("r", "missed", time.time(), count=4, error="It was down.")])
    assert "4 slots" in command(address, "history") and command(address, "history", "--json")[0]["count"] == 4
    for path in ("/", "/runs", "/run?id=r", "/handler?name=a"):
        assert "missed 4 slots" in page(store, path)


@pytest.mark.parametrize(("began", "count", "clears"), [(5, 1, True), (20, 21, True), (20, 1, False)])
def test_the_alarm_clears_once_a_later_run_has_succeeded(store, began, count, clears):
    member, now = join(store, "a"), time.time()
    store.history.record(member, [run("bad", "failed", now - 10, finished_at=now - 9, error="OSError")])
    assert "1 handler needs attention" in page(store, "/")
    good = run("good", "succeeded", now - began, finished_at=now, count=count, scheduled_at=None)
    store.history.record(member, [good])
    assert ("All is well" in page(store, "/")) == clears

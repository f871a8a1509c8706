"""What a store alone says about real daemons."""

import json
import logging
import signal
import threading

import pytest
from support import PATIENCE, wait_until

from runner import (
    Caller,
    PeriodicCaller,
    Runner,
    cron,
    first_run,
    max_failures,
    monitor,
    on_failure,
    periodic,
    then,
    thread,
    timeout,
    trigger,
)
from runner.monitor import steering
from runner.stores import open_store
from runner.stores.contract.support import run


@pytest.fixture
def store(tmp_path):
    opened = open_store(tmp_path / "state.db")
    yield opened
    opened.close()


@pytest.fixture
def release():
    return threading.Event()


@pytest.fixture
def daemon(store, release):
    callers = []

    def start(*runners, **options):
        callers.append(PeriodicCaller(*runners, store=store.location, tz="UTC", graceful=False, **options))
        callers[-1].on_error(lambda error: None)
        return callers[-1].start()

    yield start
    release.set()
    for caller in callers:
        caller.stop()
        caller.close()


def view(store, name):
    return next(each for each in monitor.overview(store).handlers if each.name == name)


def problem(store, words):
    return wait_until(lambda: [each for each in monitor.problems(store) if words in each], words)[0]


class Shop(Runner):
    @first_run
    @cron("0 3 1 1 *")
    @then("archive")
    def backup(self):
        pass

    def on_archive(self):
        raise OSError("disk full")

    def on_send(self, to):
        pass


def test_the_overview_follows_a_daemon_from_start_to_stop(store, daemon):
    assert monitor.overview(store)[1:] == ([], [], [], [], [])
    caller = daemon(Shop)
    wait_until(lambda: view(store, "Shop.on_archive").last and view(store, "Shop.backup").upcoming)
    backup, archive, send = monitor.overview(store).handlers
    assert (backup.loaded, backup.succeeded, backup.listing["then"]) == (True, 1, ["Shop.on_archive"])
    assert backup.upcoming[:2] == [slot.timestamp() for slot in caller.upcoming("Shop.backup", 2)]
    assert (archive.failed, archive.last.parent) == (1, backup.last.id) and "disk full" in archive.last.error
    assert (send.last, send.upcoming, send.listing["needs"]) == (None, [], ["to"])
    assert monitor.problems(store) == []

    caller.stop()
    backup = view(store, "Shop.backup")
    assert (backup.loaded, backup.upcoming, backup.succeeded) == (False, [], 1)
    assert monitor.problems(store) == [f"No daemon is alive on {store.location}."]


def test_jobs_are_stranded_without_their_handler_or_their_queue(store, daemon):
    class Other(Runner):
        def on_print(self):
            pass

    caller = daemon(Shop, queues=["mail"])
    caller.using(queue="mail", delay="1h").enqueue("send", to="a")
    caller.using(queue="bulk").enqueue("send", to="b")
    with Caller(Other, store=store.location) as other:
        other.using(queue="mail").enqueue("print")
    stranded = {(count.queue, count.handler) for count in monitor.overview(store).stranded}
    assert stranded == {("bulk", "Shop.on_send"), ("mail", "Other.on_print")}


@pytest.mark.parametrize(
    ("ended", "overdue", "shown"), [("this", False, False), ("this", True, True), ("earlier", False, True)]
)
def test_a_run_that_ended_since_the_heartbeat_is_not_shown_as_running(store, ended, overdue, shown):
    running = {"handler": "a", "run_id": "this", "job_id": None, "age": 1, "overdue": overdue}
    peer = store.members.join(json.dumps({"kind": "daemon", "handlers": ["a"]}))
    store.members.heartbeat(peer, json.dumps({"paused": [], "given_up": [], "running": [running]}))
    store.history.record(peer, [run(ended, "failed", finished_at=101.0)])
    [handler] = monitor.overview(store).handlers
    assert bool(handler.running) == shown


def test_a_killed_daemon_is_not_alive(store, script):
    source = "import sys, runner; runner.PeriodicCaller(store=sys.argv[1]).start(); print('up'); input()"
    program = script(source, store.location, stdin=-1)
    program.expect("up")
    (process,) = wait_until(lambda: monitor.processes(store))
    assert process.name.startswith(f"daemon {program.pid} on ")
    program.kill()
    problem(store, "No daemon is alive on")


def test_workers_alone_are_a_problem_only_if_something_has_a_source(store, daemon):
    class Mail(Runner):
        def on_mail(self):
            pass

        @on_failure
        def tell(self, error):
            pass

    with Caller(Mail, store=store.location, graceful=False) as worker:
        working = threading.Thread(target=worker.work, daemon=True)
        working.start()
        wait_until(lambda: monitor.listings(store))
        assert monitor.problems(store) == []
        daemon(Shop).stop()
        assert monitor.problems(store) == ["No daemon is alive, only workers, so nothing fires Shop.backup."]
        worker.stop()
        working.join(PATIENCE)


def test_a_frozen_daemon_is_silent(store, script, monkeypatch):
    source = "import sys, runner; runner.PeriodicCaller(store=sys.argv[1]).start(); input()"
    program = script(source, store.location, stdin=-1)
    wait_until(lambda: [each for each in monitor.processes(store) if each.heartbeat])
    program.signal(signal.SIGSTOP)
    monkeypatch.setattr(monitor.members, "STALLED_SECONDS", 2.5)  # longer than between two heartbeats
    assert f"daemon {program.pid} on" in problem(store, "has been silent for")


def test_a_stalled_timer(store, daemon, release, monkeypatch):
    class Stalling(logging.Handler):
        def emit(self, record):
            if "was skipped" in record.getMessage():  # which the scheduler's own thread logs
                release.wait()

    class Slow(Runner):
        @periodic(0.01)
        @thread
        def beat(self):
            release.wait()

    logger = logging.Logger("stalling")
    logger.addHandler(Stalling())
    daemon(Slow, logger=logger)
    monkeypatch.setattr(monitor.members, "STALLED_SECONDS", 0.5)
    assert problem(store, "has stalled for").startswith("The timer of the daemon")


def test_a_run_past_its_timeout_is_a_problem_until_it_ends(store, daemon, release):
    class Slow(Runner):
        @first_run
        @thread
        @timeout("10ms")
        def stuck(self):
            release.wait()

    daemon(Slow)
    problem(store, "Slow.stuck is past its timeout, and still running after")
    running = view(store, "Slow.stuck").running
    assert running["overdue"] and running["age"] >= 0.01
    release.set()
    wait_until(lambda: not monitor.problems(store))


def test_a_handler_that_has_given_up_is_a_problem_until_resumed(store, daemon):
    class Flaky(Runner):
        @cron("0 3 1 1 *")
        @max_failures(1)
        def sync(self):
            raise OSError

    daemon(Flaky).poke("Flaky.sync")
    problem(store, "Flaky.sync has given up")
    assert view(store, "Flaky.sync").given_up
    steering.resume(store, "Flaky.sync")
    wait_until(lambda: not monitor.problems(store))


def test_a_source_that_raised_is_named_once_for_all_daemons(store, daemon):
    class Feed(Shop):
        def events(self):
            yield 1
            raise OSError

        @trigger("events")
        def read(self, event):
            pass

    daemon(Feed), daemon(Feed)
    wait_until(
        lambda: (
            sum(bool(each.heartbeat and each.heartbeat["broken"]) for each in monitor.processes(store)) == 2
        )
    )
    assert monitor.problems(store) == ["A source of Feed.read raised an error and has ended."]

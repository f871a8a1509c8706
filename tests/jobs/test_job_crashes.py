"""Real processes that are killed, stopped and forked."""

import signal
import sqlite3
import subprocess
from contextlib import closing

import crash_runners
import pytest
from crash_runners import Jobs
from job_support import counts, lines
from support import PATIENCE, wait_until

from runner.monitor import steering
from runner.stores import open_store


@pytest.fixture
def start(python, store):
    return lambda *arguments: python(crash_runners.__file__, store, *arguments)


@pytest.fixture
def bury(store):
    """After a kill, skips the 30 s of silence that PostgreSQL waits for."""

    def backdate(program):
        program.wait()
        if "://" in store:
            import psycopg

            with psycopg.connect(store) as connection:
                connection.execute(
                    "UPDATE runner_store.members SET seen_at = seen_at - 3600 WHERE profile LIKE %s",
                    [f'%"pid": {program.pid},%'],
                )

    return backdate


def test_a_kill_halfway_loses_no_job(store, new_caller, start, bury, tmp_path):
    caller, notes = new_caller(Jobs), tmp_path / "notes.txt"
    caller.enqueue_many("nap", ({"n": n, "seconds": 0.05} for n in range(200)))
    worker = start("work")
    wait_until(lambda: len(lines(notes)) >= 100)
    worker.kill()
    bury(worker)
    unfinished = {str(job.arguments["n"]) for job in caller.jobs.list(limit=200) if job.state != "succeeded"}
    before = lines(notes)
    assert start("drain").wait() == 0
    assert set(lines(notes)) == set(map(str, range(200)))
    assert counts(caller) == {"succeeded": 200}
    assert sorted(lines(notes)) == sorted([*before, *unfinished])
    # On a slow store a batch may last a quarter of a second, and its outcomes wait for the next claim.
    assert len(unfinished.intersection(before)) <= 4 * (0.25 / 0.05 + 1)


@pytest.mark.parametrize("attempts", [2, 4])
def test_a_job_that_kills_its_worker_takes_no_other_with_it(
    store, new_caller, start, bury, tmp_path, attempts
):
    caller = new_caller(Jobs)
    using = caller.using(max_attempts=attempts)
    using.enqueue_many("nap", ({"n": n} for n in range(70)))
    (poison,) = using.enqueue("poison")
    using.enqueue_many("nap", ({"n": n, "seconds": 0.02} for n in range(70, 100)))
    while (worker := start("drain")).wait() == -signal.SIGKILL:
        bury(worker)
    assert counts(caller) == {"succeeded": 100, "failed": 1}
    assert lines(tmp_path / "notes.txt").count("poison") == poison.refresh().attempts == attempts
    assert "Its worker died" in poison.error


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_live_worker_rescues_from_a_dead_one_whose_child_lives_but_not_from_a_stopped_one(
    store, new_caller, start, tmp_path
):
    caller = new_caller(Jobs)
    (job,) = caller.enqueue("hang", fork=True)
    try:
        worker = start("work")
        worker.expect("hanging")
        wait_until(lambda: caller.store.members.alive()[0].heartbeat)
        worker.signal(signal.SIGSTOP)
        assert caller.store.members.rescue() == 0
        worker.signal(signal.SIGCONT)
        start("work")
        wait_until(lambda: len(caller.store.members.alive()) == 2)
        worker.kill()
        assert job.wait(PATIENCE) == {"n": "after attempt 2"}
    finally:
        (tmp_path / "go").touch()


def test_sigterm_lets_a_job_finish_and_its_chain_stay_queued(store, new_caller, start, tmp_path):
    caller = new_caller(Jobs)
    caller.enqueue("hang")
    worker = start("work")
    worker.expect("hanging")
    worker.signal(signal.SIGTERM)
    wait_until(lambda: '"stopping": true' in caller.store.members.alive()[0].heartbeat)
    (tmp_path / "go").touch()
    assert worker.wait() == -signal.SIGTERM
    assert (counts(caller), caller.store.members.alive()) == ({"succeeded": 1, "queued": 1}, [])


def test_what_enqueue_accepted_survives_a_kill_in_each_forked_child(store, new_caller, script):
    server = script(
        f"""
        import os, signal
        from runner import Caller, Runner

        class Jobs(Runner):
            def on_nap(self, n): ...

        caller = Caller(Jobs, store={store!r})
        caller.enqueue("nap", n="before")
        for child in range(4):
            if not os.fork():
                for n in range(25):
                    caller.enqueue("nap", n=n)
                os.kill(os.getpid(), signal.SIGKILL)
        for child in range(4):
            os.wait()
        caller.enqueue("nap", n="after")
        """
    )
    assert (server.wait(), server.err) == (0, "")
    assert counts(new_caller()) == {"queued": 102}


def test_four_daemons_make_one_store_at_once_and_fire_each_slot_once(store, start):
    daemons = [start("daemon", "Ticker") for _ in range(4)]

    def slots():
        return [line for daemon in daemons for line in daemon.out.splitlines() if line.startswith("slot")]

    wait_until(slots)
    with closing(open_store(store)) as shared:
        wait_until(lambda: len(shared.members.alive()) == 4)
    enough = len(slots()) + 20
    wait_until(lambda: len(slots()) > enough)
    for daemon in daemons:
        daemon.signal(signal.SIGTERM)
    assert [daemon.wait() for daemon in daemons] == [-signal.SIGTERM] * 4
    assert len(set(slots())) == len(slots())


def test_another_daemon_takes_over_a_dead_one_s_loop(store, new_caller, start, bury):
    first = start("daemon", "Loop")
    first.expect("turn")
    second = start("daemon", "Loop")
    wait_until(lambda: sum(bool(peer.heartbeat) for peer in new_caller().store.members.alive()) == 2)
    assert "turn" not in second.out
    first.kill()
    bury(first)
    second.expect("turn")


@pytest.mark.parametrize(("name", "attempts"), [("Plain", 1), ("Retried", 2)])
def test_a_run_cut_off_is_reported_and_runs_again_only_with_retry(
    store, new_caller, start, bury, name, attempts
):
    shared = new_caller().store
    shared.migrate()
    daemon = start("daemon", name)
    wait_until(lambda: any(peer.heartbeat for peer in shared.members.alive()))
    steering.poke(shared, f"{name}.nightly")
    for attempt in range(1, attempts + 1):
        daemon.expect(f"attempt {attempt}")
        daemon.kill()
        bury(daemon)
        daemon = start("daemon", name)
        sequel = "It runs again now" if attempt < attempts else "It is not run again"
        wait_until(lambda daemon=daemon, sequel=sequel: sequel in daemon.out)
        assert "InterruptedRun" in daemon.out
    daemon.signal(signal.SIGTERM)
    daemon.wait()
    assert "attempt" not in daemon.out
    assert [run.state for run in shared.history.find()] == ["interrupted"] * attempts


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_a_daemon_waits_for_a_held_lock_says_so_and_carries_on(store, new_caller, start, tmp_path):
    caller = new_caller(Jobs)
    caller.enqueue("hang")
    daemon = start("daemon", "Ticker")
    daemon.expect("hanging")
    with closing(sqlite3.connect(store, timeout=PATIENCE, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        (tmp_path / "go").touch()
        daemon.expect("Waiting for the store")
    daemon.expect("The store answers again")
    daemon.expect("slot")
    wait_until(lambda: counts(caller) == {"succeeded": 2})
    assert lines(tmp_path / "notes.txt") == ["after attempt 1"]


def test_a_full_disk_refuses_new_jobs_and_loses_no_old_ones(script):
    program = script(
        """
        import logging, resource, signal, threading
        from runner import PeriodicCaller, Runner, periodic
        from runner.errors import StoreUnavailable

        logging.basicConfig(level=logging.INFO)
        started, ticked, full = [], threading.Event(), threading.Event()

        class Jobs(Runner):
            def on_job(self, n):
                full.wait()
                started.append(n)

            @periodic(0.05)
            def tick(self):
                ticked.set()

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        with PeriodicCaller(Jobs, store="state.db").start() as caller:
            jobs = [caller.enqueue("job", n=n)[0] for n in range(30)]
            resource.setrlimit(resource.RLIMIT_FSIZE, (1, unlimited[1]))
            full.set()
            try:
                caller.enqueue("job", n="refused")
            except StoreUnavailable as error:
                print("refused:", error)
            input()
            ticked.clear()
            resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
            ticked.wait()
            for job in jobs:
                job.wait()
        print(sorted(started) == list(range(30)))
        """,
        stdin=subprocess.PIPE,
    )
    wait_until(lambda: "refused:" in program.out and "Waiting for the store" in program.err)
    program.process.stdin.write("room\n")
    program.process.stdin.close()
    assert (program.wait(), program.out.split()[-1]) == (0, "True"), program.err


@pytest.mark.parametrize("is_killed_in_report", [False, True])
def test_a_run_cut_off_runs_again_once_wherever_the_next_kill_falls(
    store, new_caller, script, bury, tmp_path, is_killed_in_report
):
    source = f"""
        import os, signal, time
        from runner import PeriodicCaller, Runner, periodic, retry

        def note(line):
            with open("notes.txt", "a") as notes:
                notes.write(f"{{line}}\\n")

        class Fatal(Runner):
            @periodic("1000d")
            @retry(1)
            def nightly(self, ctx):
                note(f"attempt {{ctx.attempt}}")
                os.kill(os.getpid(), signal.SIGKILL)

        def report(error):
            sequel = str(error).rpartition(". ")[2]
            if sequel == "It is not run again.":
                caller.stop()
            elif os.path.exists("kill"):
                os.remove("kill")
                os.kill(os.getpid(), signal.SIGKILL)
            else:
                time.sleep(0.2)  # a repeat that began too soon would kill this report
            note(sequel)

        caller = PeriodicCaller(Fatal, store={store!r})
        caller.store.members.restart_grace = 0
        caller.on_error(report)
        caller.start()
        if not os.path.exists("notes.txt"):
            caller.poke("Fatal.nightly")
        caller.wait()
        """
    if is_killed_in_report:
        (tmp_path / "kill").touch()
    for _ in range(2 + is_killed_in_report):
        daemon = script(source)
        assert daemon.wait() == -signal.SIGKILL, daemon.err
        bury(daemon)
    assert script(source).wait() == 0
    expected = ["attempt 1", "It runs again now.", "attempt 2", "It is not run again."]
    assert lines(tmp_path / "notes.txt") == expected
    assert [run.state for run in new_caller().store.history.find()] == ["interrupted"] * 2

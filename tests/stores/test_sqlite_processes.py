"""Several processes on one file: who is alive, who is woken, and forks."""

import os
import queue
import shutil
import signal
import sys
import threading

import pytest
from store_processes import other_process, output_of

from runner.clock import Clock
from runner.stores import open_store, wakeups
from runner.stores.contract.support import add, claim, eventually, expect_wake, get, ids
from runner.stores.sqlite import signals


@pytest.fixture
def store(tmp_path):
    store = open_store(tmp_path / ("long" * 50) / "state.db")
    yield store
    store.close()


def test_a_stopped_peer_is_alive_and_a_killed_one_is_dead(store):
    job_id = add(store)
    code = 'store.jobs.exchange(store.members.join(""), [], everything); print(); input()'
    with other_process(store.location, code) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGSTOP)
        assert (store.members.rescue(), len(store.members.alive())) == (0, 1)
    assert (store.members.alive(), store.members.rescue()) == ([], 1)
    assert (get(store, job_id).state, get(store, job_id).crashes) == ("queued", 1)
    assert os.listdir(f"{store.location}-peers") == []


def test_a_forked_child_keeps_no_dead_peer_alive(store):
    code = """
        store.members.join("")
        if os.fork():
            os.wait()
        else:
            print(len(store.members.alive()))
            input()
            print(store.members.rescue())
    """
    with other_process(store.location, code) as child:
        assert child.stdout.readline() == "1\n"
        child.kill()
        child.wait()
        assert store.members.alive() == []
        print(file=child.stdin)
        assert child.stdout.readline() == "1\n"


def test_other_stores_of_the_process_leave_its_locks_alone(store, tmp_path):
    store.members.join("")
    (tmp_path / "link.db").symlink_to(store.location)
    twin = open_store(tmp_path / "link.db")
    twin.members.leave(twin.members.join(""))
    assert (twin.members.rescue(), len(twin.members.alive())) == (0, 1)
    twin.close()
    store.close()
    assert output_of(store.location, "print(store.members.rescue(), len(store.members.alive()))") == "0 1"


def test_a_child_loses_nothing_when_its_parent_closes_the_store(store):
    code = """
        store.jobs.add([job])
        (written, say_written), (closed, say_closed) = os.pipe(), os.pipe()
        if not os.fork():
            store.jobs.add([job])
            os.write(say_written, b".")
            os.read(closed, 1)
            store.jobs.add([job])
            os._exit(0)
        os.read(written, 1)
        store.close()
        os.write(say_closed, b".")
        os.wait()
    """
    output_of(store.location, code)
    assert len(store.jobs.find()) == 3


def test_forking_beside_busy_threads_adds_each_job_once(store):
    code = """
        import threading, warnings
        warnings.simplefilter("ignore")
        def produce(name):
            for n in range(150):
                store.jobs.add([job._replace(arguments=f"{name} {n}")])
                store.jobs.get(1)
        threads = [threading.Thread(target=produce, args=(name,)) for name in "xyz"]
        for thread in threads:
            thread.start()
        for n in range(10):
            if not os.fork():
                store.jobs.add([job._replace(arguments=f"child {n}")])
                os._exit(0)
            assert os.wait()[1] == 0
        for thread in threads:
            thread.join()
    """
    output_of(store.location, code)
    arguments = [each.arguments for each in store.jobs.dump()]
    assert len(arguments) == len(set(arguments)) == 460


def test_a_job_survives_kill_9_once_add_has_returned(store):
    with other_process(store.location, "while True: print(store.jobs.add([job])[0].id)") as child:
        accepted = [int(child.stdout.readline()) for _ in range(100)]
        child.kill()
        accepted += [int(line) for line in child.stdout if line.endswith("\n")]
    assert set(accepted) <= set(ids(store.jobs.dump()))


def test_another_process_wakes_every_listener_on_the_right_topic(store, monkeypatch):
    monkeypatch.setattr(wakeups, "SPARE_WAKE", 600)
    heard, twin = queue.SimpleQueue(), open_store(store.location)
    store.listen(heard.put)
    with expect_wake(twin, "jobs"):
        output_of(store.location, "store.jobs.add([job])")
    output_of(store.location, "store.notes.set('control', {'a': 'b'})")
    assert [heard.get(timeout=30), heard.get(timeout=30)] == ["jobs", "control"]


def test_a_stopped_listener_blocks_no_writer_and_misses_nothing(store):
    with other_process(store.location, "store.listen(print); print(); input()") as child:
        child.stdout.readline()
        child.send_signal(signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        for _ in range(80):
            signals.send(store.location, ["jobs"] * 1024)
        store.notes.set("control", {"a": "b"})
        child.send_signal(signal.SIGCONT)
        assert [child.stdout.readline(), child.stdout.readline()] == ["jobs\n", "control\n"]


def test_a_listener_outlasts_its_own_errors_and_the_loss_of_its_files(store, monkeypatch, caplog):
    monkeypatch.setattr(wakeups, "SPARE_WAKE", 0.02)
    store.listen(lambda topic: 1 / 0)
    eventually(lambda: "ZeroDivisionError" in caplog.text)
    shutil.move(f"{store.location}-wake", f"{store.location}-gone")
    eventually(lambda: os.path.isdir(f"{store.location}-wake") and os.listdir(f"{store.location}-wake"))


def test_the_last_listener_to_stop_ends_the_thread(store):
    threads = set(threading.enumerate())
    for _ in range(50):
        store.listen(print)()
        assert set(threading.enumerate()) <= threads


def test_without_locks_and_watchers_it_polls_and_goes_by_heartbeats(tmp_path, monkeypatch):
    clock = Clock()
    monkeypatch.setattr(sys, "platform", "win32")
    one, other = open_store(tmp_path / "state.db"), open_store(tmp_path / "state.db", clock)
    with expect_wake(other, "jobs"):
        add(one)
    claim(one, one.members.join(""))
    assert other.members.rescue() == 0
    later = clock.now() + 31
    clock.now = lambda: later
    assert other.members.rescue() == 1

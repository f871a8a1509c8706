"""The store's files are removed or replaced while processes use them."""

import os
import queue
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from store_processes import other_process, output_of
from support import wait_until, write

from runner.errors import StoreUnavailable
from runner.stores import open_store, wakeups
from runner.stores.contract.support import add, claim, finish, get, job, run, slot
from runner.stores.records import StepRecord
from runner.stores.sqlite.sidecars import born_at
from runner.stores.workflows import Hold

NOTICE = "was removed or replaced. What is there now"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runners" / ".runner" / "state.db"


@pytest.fixture
def store(path):
    with closing(open_store(path)) as store:
        yield store


def back_up(path):
    backup = path.parents[2] / "backup.db"
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(backup)) as target:
        source.backup(target)
    return backup


def delete_the_database(path):
    path.unlink()


def delete_all_files(path):
    for each in path.parent.iterdir():
        if each.is_file():
            each.unlink()


def delete_the_folder(path):
    shutil.rmtree(path.parent)


def move_the_folder(path):
    path.parent.rename(path.parent.with_name("old"))


def move_another_over_it(path):
    with closing(open_store(path.parents[2] / "other.db")) as other:
        other.notes.set("other", {"a": "b"})
    os.replace(other.location, path)


@pytest.fixture(
    params=[delete_the_database, delete_all_files, delete_the_folder, move_the_folder, move_another_over_it]
)
def replace(request, path):
    return lambda: request.param(path)


def arguments_seen_elsewhere(path):
    return output_of(path, "print(*[each.arguments for each in store.jobs.dump()])").split()


def assert_sound(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("is_first", [True, False], ids=["it notices first", "another opens first"])
def test_a_producer_goes_on_in_the_file_that_is_there_now(store, path, replace, is_first, caplog):
    store.jobs.add_many([job(arguments="old")] * 500)
    store.jobs.counts()
    replace()
    if not is_first:
        output_of(path, "store.jobs.add([job._replace(arguments='other')])")
    add(store, "a", "alone")
    add(store, "a", "keyed", key="k")
    store.jobs.add_many([job(arguments="many")])
    expected = ["alone", "keyed", "many"] if is_first else ["other", "alone", "keyed", "many"]
    assert arguments_seen_elsewhere(path) == [each.arguments for each in store.jobs.dump()] == expected
    assert caplog.text.count(NOTICE) == 1
    assert_sound(path)


def test_it_is_noticed_however_long_the_folder_has_been_quiet(store, path, replace):
    for _ in range(5):
        add(store, "a", "old")
        time.sleep(0.015)
    replace()
    assert store.jobs.add_many([job(arguments="new")]) == 1
    assert arguments_seen_elsewhere(path) == ["new"]


def test_a_reader_follows_and_creates_nothing(store, path, replace, caplog):
    output_of(path, "store.jobs.add([job])")
    assert len(store.jobs.find()) == 1
    replace()
    existed = path.exists()
    assert (store.jobs.find(), path.exists()) == ([], existed)
    output_of(path, "store.jobs.add([job] * 2)")
    assert len(store.jobs.find()) == 2
    assert caplog.text.count(NOTICE) == 1


def test_a_member_of_the_old_file_changes_nothing_in_the_new_one(store, path, replace):
    add(store)
    member = store.members.join("")
    (held,) = claim(store, member)
    replace()
    code = """
        store.jobs.add([job] * 2)
        store.jobs.exchange(store.members.join(""), [], everything._replace(limit=1))
        print()
        input()
    """
    with other_process(path, code) as child:
        child.stdout.readline()
        assert_is_a_stranger(store, member, held)
        store.members.leave(member)
        assert (get(store, held.id).state, len(store.members.alive())) == ("running", 2)


def assert_is_a_stranger(store, member, held):
    finish(store, member, held)
    assert claim(store, member) == []
    assert store.members.lease(member, ["loop"]) == set()
    with pytest.raises(StoreUnavailable):
        store.schedules.fire(member, [slot("x", 1)])
    store.history.record(member, [run("y")])
    assert not store.members.heartbeat(member, "").known
    assert (store.schedules.slots({}), store.history.chain("y")) == ({}, [])
    assert store.members.join("") != member


@pytest.mark.parametrize("is_closed", [False, True])
def test_a_member_is_a_stranger_even_to_a_backup_that_has_it(store, path, is_closed):
    add(store)
    member = store.members.join("")
    (held,) = claim(store, member)
    backup = back_up(path)
    if is_closed:  # as it is after a fork
        store.close()
    os.replace(backup, path)
    assert_is_a_stranger(store, member, held)
    assert get(store, held.id).state == "queued"


def test_a_member_stores_no_step_in_a_backup_that_has_its_claim(store, path):
    add(store)
    member = store.members.join("")
    (held,) = claim(store, member)
    os.replace(back_up(path), path)
    assert store.workflows.save([(Hold(member, held.id, 1), StepRecord(held.id, 0, "step", "a"))]) == [False]


def test_listening_goes_on(store, path, replace, monkeypatch):
    monkeypatch.setattr(wakeups, "SPARE_WAKE", 600)
    heard, member = queue.SimpleQueue(), store.members.join("")
    store.listen(heard.put)
    replace()
    store.members.heartbeat(member, "")
    for _ in range(3):  # more often than the change itself could wake it
        output_of(path, "store.jobs.add([job])")
        while heard.get(timeout=30) != "jobs":
            pass


def test_the_log_of_a_killed_process_is_not_applied_to_a_backup(store, path):
    add(store, "a", "old")
    store.close()
    backup = back_up(path)
    output_of(path, "store.jobs.add([job] * 500); os._exit(0)")
    os.replace(backup, path)
    assert arguments_seen_elsewhere(path) == ["old"]
    assert Path(f"{path}-wal.stale").stat().st_size > 0
    assert_sound(path)


@pytest.mark.parametrize("suffixes", [["-wal"], ["-shm"], ["-wal", "-shm"], ["-lock"]])
def test_removing_the_files_beside_it_loses_nothing(store, path, suffixes):
    twin = open_store(path)
    add(store, "a", "1")
    add(twin, "a", "2")
    for suffix in suffixes:
        os.unlink(f"{path}{suffix}")
    add(store, "a", "3")
    output_of(path, "store.jobs.add([job._replace(arguments='4')])")
    add(twin, "a", "5")
    assert arguments_seen_elsewhere(path) == ["1", "2", "3", "4", "5"]
    assert_sound(path)


def test_a_member_mends_its_lock_file(store, path):
    member = store.members.join("")
    shutil.rmtree(f"{path}-peers")
    assert store.members.heartbeat(member, "").known
    assert output_of(path, "print(store.members.rescue())") == "0"


def test_a_write_that_was_under_way_is_not_called_a_success(store, path, replace):
    with pytest.raises(StoreUnavailable, match="removed or replaced"), store._database.write():
        replace()


def test_busy_producers_get_ids_only_for_jobs_in_the_new_file(store, path):
    accepted, is_replaced, is_over = [], threading.Event(), threading.Event()

    def produce(name):
        while not is_over.is_set():
            was_replaced, text = is_replaced.is_set(), f"{name}-{os.urandom(4).hex()}"
            add(store, "a", text)
            if was_replaced:
                accepted.append(text)

    threads = [threading.Thread(target=produce, args=(name,)) for name in "xyz"]
    for thread in threads:
        thread.start()
    try:
        for _ in range(10):
            wait_until(store.jobs.find)
            move_another_over_it(path)
        is_replaced.set()
        wait_until(lambda: len(accepted) > 20)
        assert all(thread.is_alive() for thread in threads)
    finally:
        is_over.set()
        for thread in threads:
            thread.join()
    seen = arguments_seen_elsewhere(path)
    assert set(accepted) <= set(seen) and len(seen) == len(set(seen))


def test_a_worker_runs_the_jobs_of_the_new_store(python, tmp_path, path):
    source = """
        from runner import Runner

        class Chores(Runner):
            def on_note(self, text):
                print("ran", text)
    """
    write(tmp_path / "runners" / "chores.py", source)
    worker = python("-m", "runner", "worker")
    for text in ("before", "after"):
        assert python("-m", "runner", "enqueue", "--tag", "note", "--arg", f"text={text}").wait() == 0
        worker.expect(f"ran {text}")
        if text == "before":
            path.parent.rename(tmp_path / "gone")
    assert NOTICE in worker.err


@pytest.fixture
def crashed(store, path):
    """A backup with one job, of a store whose log has three more."""
    add(store, "a", "old")
    store.close()
    if not born_at(str(path)):
        pytest.skip("files have no birth times here")
    backup = back_up(path)
    output_of(path, "store.jobs.add([job._replace(arguments='new')] * 3); os._exit(0)")
    wait_until(lambda: time.time() > os.path.getmtime(f"{path}-lock") + 0.03)  # a tick of the files' clock
    return backup


def make_anew(path, content, same_inode):
    """ext4 gives a new file the lowest inode that is free. Here the record is made to match instead."""
    old, new = path.stat().st_ino, path.with_name("new")
    new.write_bytes(content)
    if same_inode:
        lock = path.with_name("state.db-lock")
        before, words = lock.stat(), lock.read_text().split()
        words[words.index(str(old))] = str(new.stat().st_ino)
        lock.write_text(" ".join(words))
        os.utime(lock, ns=(before.st_atime_ns, before.st_mtime_ns))
    new.rename(path)


def test_a_restored_log_is_kept_though_it_has_the_old_one_s_inode(crashed, path):
    log = Path(f"{path}-wal")
    make_anew(log, log.read_bytes(), same_inode=True)
    make_anew(path, path.read_bytes(), same_inode=False)
    assert arguments_seen_elsewhere(path) == ["old", "new", "new", "new"]


def test_a_log_is_kept_when_all_the_files_are_copied_back_over_what_is_left(crashed, path, tmp_path):
    copies = [shutil.copy(each, tmp_path) for each in path.parent.glob("state.db*") if each.is_file()]
    path.unlink()
    for each in copies:
        shutil.copy(each, path.parent)
    assert arguments_seen_elsewhere(path) == ["old", "new", "new", "new"]


def test_the_old_log_is_not_applied_to_a_backup_that_has_the_old_file_s_inode(crashed, path):
    make_anew(path, crashed.read_bytes(), same_inode=True)
    assert arguments_seen_elsewhere(path) == ["old"]


def test_nor_to_a_backup_whose_folder_has_been_given_other_rights(crashed, path):
    os.replace(crashed, path)
    for each in path.parent.glob("state.db*"):
        each.chmod(0o700)
    assert arguments_seen_elsewhere(path) == ["old"]

"""A process that copies the store's folder loses SQLite's locks on it. No harm may come of that."""

import shutil
import sqlite3
from contextlib import ExitStack, closing

import pytest
from store_processes import other_process, output_of
from support import wait_until, write

from runner.errors import StoreUnavailable
from runner.stores import open_store
from runner.stores.contract.support import add, ids, job
from runner.stores.sqlite import opening

READ_EVERY_FILE = """
        def read_every_file():
            for folder, _, names in os.walk(os.path.dirname(store.location)):
                for name in names:
                    try:
                        with open(os.path.join(folder, name), "rb") as file:
                            file.read(1)
                    except FileNotFoundError:
                        pass
"""


@pytest.fixture
def store(tmp_path):
    with closing(open_store(tmp_path / "runners" / ".runner" / "state.db")) as store:
        yield store


def query(store, sql):
    with closing(sqlite3.connect(store.location)) as connection:
        return connection.execute(sql).fetchall()


@pytest.mark.parametrize(
    "copy",
    [
        'shutil.make_archive("bk", "tar", "runners")',
        'shutil.make_archive("bk", "zip", "runners")',
        'shutil.copytree("runners", "bk")',
    ],
)
def test_a_handler_may_back_up_its_own_folder(python, tmp_path, store, copy):
    source = f"""
        import os, shutil, time
        from runner import Runner

        class Chores(Runner):
            def on_backup(self):
                {copy}
                print("copied")
                while not os.path.exists("done"):
                    time.sleep(0.01)

            def on_note(self):
                pass
    """
    write(tmp_path / "runners" / "chores.py", source)
    assert python("-m", "runner", "enqueue", "--tag", "backup").wait() == 0
    python("-m", "runner", "worker", "--workers", "2").expect("copied")
    for _ in range(4):  # each time as the only other user of the file
        assert store.members.rescue() == 0
        add(store, "Chores.on_note")
        store.close()
    (tmp_path / "done").touch()
    wait_until(lambda: [each.state for each in store.jobs.find()] == ["succeeded"] * 5)
    assert {each.attempts for each in store.jobs.find()} == {1}


def test_another_program_that_opens_and_closes_the_file_takes_nothing_with_it(store):
    code = f"""{READ_EVERY_FILE}
        for _ in sys.stdin:
            print(store.jobs.add([job])[0].id)
            read_every_file()
            print()
    """
    with other_process(store.location, code) as child:
        for count in (1, 2, 3):
            print(file=child.stdin)
            assert (child.stdout.readline(), child.stdout.readline()) == (f"{count}\n", "\n")
            assert query(store, "SELECT count(*) FROM jobs") == [(count,)]


def test_a_copy_in_the_middle_of_a_write_lets_no_other_writer_in(store, monkeypatch):
    code = f"""{READ_EVERY_FILE}
        with store._database.write():
            read_every_file()
            print()
            input()
        print()
    """
    with other_process(store.location, code) as child:
        child.stdout.readline()
        with monkeypatch.context() as impatient, pytest.raises(StoreUnavailable, match="locked"):
            impatient.setattr(opening, "PATIENCE", 0.05)
            add(store)
        print(file=child.stdin)
        child.stdout.readline()
    assert add(store) == 1


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_copy_in_the_middle_of_a_read_leaves_it_its_view(store, is_checkpointed):
    store.jobs.add_many([job(arguments="old" * 100)] * 1000)
    if is_checkpointed:
        store.close()
    code = f"""{READ_EVERY_FILE}
        store.notes.get("")
        with store._database.read() as tx:
            tx.run("PRAGMA shrink_memory")
            read_every_file()
            print()
            input()
            print(tx.rows("SELECT count(*), count(DISTINCT state), max(length(arguments)) FROM jobs"))
    """
    with other_process(store.location, code) as child:
        child.stdout.readline()
        store.jobs.cancel(500)
        for _ in range(3):  # each is enough for a checkpoint
            store.jobs.add_many([job(arguments="new" * 500)] * 1500)
        print(file=child.stdin)
        assert child.stdout.readline() == "[(1000, 1, 300)]\n"


def test_processes_that_copy_while_they_open_write_read_and_close_lose_nothing(store):
    add(store)
    store.close()
    code = f"""{READ_EVERY_FILE}
        import threading
        def copy():
            while True:
                read_every_file()
        threading.Thread(target=copy, daemon=True).start()
        member = store.members.join("")
        for turn in range(60):
            (added,) = store.jobs.add([job._replace(arguments="x" * 60_000)])
            assert store.jobs.get(added.id).arguments == added.arguments
            assert store.members.rescue() == 0
            print(added.id)
            if turn % 7 == 0:
                store.close()
        store.members.leave(member)
    """
    with ExitStack() as stack:
        children = [stack.enter_context(other_process(store.location, code)) for _ in range(3)]
        accepted = [int(line) for child in children for line in child.stdout]
        assert [child.wait() for child in children] == [0, 0, 0]
    assert sorted(accepted) == ids(store.jobs.dump())[1:] == list(range(2, 182))
    assert query(store, "PRAGMA integrity_check") == [("ok",)]


def test_a_copy_of_the_whole_folder_keeps_what_is_in_its_log(store, tmp_path):
    folder = tmp_path / "runners"
    output_of(store.location, "store.jobs.add([job] * 3); os._exit(0)")
    archive = shutil.make_archive(tmp_path / "bk", "zip", folder)
    for _ in range(3):  # in the same place, where the files may be given each other's inodes
        shutil.rmtree(folder)
        shutil.unpack_archive(archive, folder)
        assert output_of(store.location, "print(len(store.jobs.find()))") == "3"

"""What `open_store` takes and refuses."""

import subprocess
import sys
import threading
import traceback
from pathlib import Path

import pytest

from runner.clock import Clock
from runner.errors import UsageError
from runner.stores import open_store
from runner.stores.contract.support import add, claim, demand, expect_wake, get, ids


def test_a_store_is_returned_as_it_is():
    store = open_store(":memory:")
    assert open_store(store) is store


def test_nothing_is_written_until_first_use(tmp_path):
    store = open_store(tmp_path / "new" / "state.db")
    assert store.location == str(tmp_path.resolve() / "new" / "state.db")
    store.close()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["a b?mode=ro#%41é.db", "file:x.db", "~/state.db"])
def test_a_path_is_taken_literally_and_outlasts_a_change_of_directory(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    store = open_store(name)
    monkeypatch.chdir(tmp_path.parent)
    add(store)
    assert (tmp_path / name.removeprefix("~/")).is_file()


@pytest.mark.parametrize(
    "spec",
    [
        "redis://me:hunter2@127.0.0.1/0",
        "sqlite:///state.db",
        '"postgresql://me:hunter2@127.0.0.1/db"',
        "jdbc:postgresql://me:hunter2@127.0.0.1/db",
        "me:hunter2@127.0.0.1:5432/db",
        "postgresql+psycopg://me:hunter2@127.0.0.1/db",
        Path("postgresql://me:hunter2@127.0.0.1/db"),
        b"postgresql://me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
        "postgresql://me:x@hunter2@127.0.0.1/db",
        "postgresql://me:hunter2/x@127.0.0.1/db",
        "postgresql://me:1/hunter2@127.0.0.1/db",
        "postgresql://me:hunter2%zz@127.0.0.1/db",
        "postgresql://me:hunter2/db",
        "postgresql://me:hunter2@[::1/db",
        "postgresql://me:hunter2@127.0.0.1/db?colour=red",
        "",
        "a\0b",
        None,
        7,
    ],
)
def test_anything_else_is_refused_without_its_password(spec):
    with pytest.raises(UsageError, match="store: expected") as caught:
        open_store(spec)
    assert caught.value.__context__ is None
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        "postgres://me:hunter2@127.0.0.1:1/db",
        " PostgreSQL://me:hunter2%40@127.0.0.1:1/db\n",
        "postgresql://127.0.0.1:1/db?user=me&password=hunter2",
    ],
)
def test_a_location_has_no_password(url):
    store = open_store(url)
    assert store.location == "postgresql://me@127.0.0.1:1/db"
    assert "hunter2" not in repr(store)


def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match=r"pip install 'runner-framework\[postgres\]'"):
        open_store("postgresql://127.0.0.1:1/db")


def test_importing_loads_no_database():
    code = "import sys, runner.stores.records; assert not {'sqlite3', 'psycopg'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_memory_runs_on_the_given_clock_and_starts_no_thread():
    clock = Clock()
    clock.now = lambda: 1000.0
    store = open_store(":memory:", clock)
    threads = set(threading.enumerate())
    with expect_wake(store, "jobs", seconds=0):
        peer, job_id = store.members.join(""), add(store, delay=60)
        assert set(threading.enumerate()) <= threads
    assert store.jobs.exchange(peer, [], demand()).next_in == 60
    clock.now = lambda: 1060.0
    assert ids(claim(store, peer)) == [job_id]
    assert (get(store, job_id).started_at, store.members.alive()[0].silent_for, store.members.rescue()) == (
        1060,
        60,
        0,
    )
    assert open_store(":memory:").jobs.counts() == []


def test_a_job_that_was_due_stays_so_when_the_clock_steps_back():
    clock = Clock()
    store = open_store(":memory:", clock)
    job_id = add(store)
    clock.now = lambda: 1000.0
    assert ids(claim(store, store.members.join(""))) == [job_id]

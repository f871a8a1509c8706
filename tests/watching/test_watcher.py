"""The watcher with the system's events and a clock that the test moves, so that no rescan hides a fault."""

import os
import sys
import threading
from pathlib import Path

import pytest
from support import wait_until
from watchdog.observers import Observer

from runner.watching import Selection, Watcher, hints, observers, writers

#: Further off than `until` ever moves the clock.
RESCAN = 100_000

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify and /proc")


class Watch:
    def __init__(self, folder, *patterns, mode="events", **selection):
        self.now, self.warnings = 0, []
        self.watcher = Watcher(
            str(folder),
            Selection(patterns or ["*"], [".*"], **selection),
            settle=0,
            wake=lambda: None,
            warn=lambda message, *details: self.warnings.append(message % details),
            mode=mode,
        )
        self.watcher.start(self.watcher.versions())
        assert self.after(0) == []

    def after(self, seconds):
        self.now += seconds
        wait = self.watcher.step(self.now)
        changes = list(iter(self.watcher.take, None))
        for change in changes:
            self.watcher.release(change.name)
        assert wait > 0
        return [(change.name, change.event) for change in changes]

    def until(self, name):
        """The other changes up to one of that file."""
        seen = {}

        def has_come():
            seen.update(self.after(0.1))
            return name in seen

        wait_until(has_come, name)
        del seen[name]
        return seen


@pytest.fixture
def watch(tmp_path, monkeypatch):
    monkeypatch.setattr(hints, "_RESCAN_SECONDS", RESCAN)
    started = []

    def start(*patterns, folder=tmp_path, **options):
        started.append(Watch(folder, *patterns, **options))
        return started[-1]

    yield start
    for each in started:
        each.watcher.close()


def write(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_new_time_alone_is_a_new_version(watch, tmp_path):
    write(tmp_path / "a")
    seen = watch()
    os.utime(tmp_path / "a", (1, 1))
    assert seen.until("a") == {}


def test_a_folder_that_is_a_link_gives_events(watch, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    seen = watch(folder=tmp_path / "link")
    write(tmp_path / "real/a")
    assert seen.until("a") == {}


@pytest.mark.parametrize(("path", "name"), [(".", "key"), ("key", "key"), (".", "sub/key"), ("sub", "key")])
def test_a_kubernetes_volume_is_updated_by_swapping_one_link(watch, tmp_path, path, name):
    def publish(version):
        write(tmp_path / f"..{version}/key", version)
        write(tmp_path / f"..{version}/sub/key", version)
        (tmp_path / "..data_tmp").symlink_to(f"..{version}")
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    publish("one")
    for entry in ("key", "sub"):
        (tmp_path / entry).symlink_to(f"..data/{entry}")
    seen = watch(folder=tmp_path / path, recursive="/" in name)
    publish("second")
    assert set(seen.until(name)) <= {"key"}


def test_a_rescan_finds_what_no_event_tells_of(watch, tmp_path):
    write(tmp_path / "elsewhere")
    (tmp_path / "inbox").mkdir()
    os.link(tmp_path / "elsewhere", tmp_path / "inbox/a")
    seen = watch(folder=tmp_path / "inbox")
    write(tmp_path / "elsewhere", "changed")
    assert seen.after(RESCAN) == [("a", "modified")]


@on_linux
def test_a_file_whose_events_overflowed_the_queue_comes(watch, tmp_path, monkeypatch):
    room = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if room > 100_000:
        pytest.skip("this system's queue takes too long to fill")
    reading = threading.Event()

    def read(number, size, read=os.read):
        if threading.current_thread() is not threading.main_thread():
            reading.wait()
        return read(number, size)

    monkeypatch.setattr(os, "read", read)
    seen = watch("*.csv")
    try:
        for _ in range(room):
            os.close(os.open(tmp_path / "noise", os.O_CREAT))
        write(tmp_path / "a.csv")
    finally:
        reading.set()
    assert seen.until("a.csv") == {}


@on_linux
def test_events_tell_of_a_writer_that_proc_does_not_show(watch, tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "_open_files", list)
    seen, witness = watch(), watch("b")
    with (tmp_path / "a").open("wb", buffering=0) as file:
        file.write(b"x")
        (tmp_path / "a").read_text()
        write(tmp_path / "b")
        witness.until("b")  # nothing settles here, so a step must not come between "created" and "opened"
        assert seen.until("b") == {}
    assert seen.until("a") == {}


@on_linux
@pytest.mark.parametrize("is_ours", [True, False])
def test_a_lost_close_event_does_not_hold_a_file_for_ever(watch, tmp_path, monkeypatch, is_ours):
    def dispatch(self, event, dispatch=observers.SharedObserver._dispatch):
        if event.event_type != "closed" or event.src_path.endswith("b"):
            dispatch(self, event)

    monkeypatch.setattr(observers.SharedObserver, "_dispatch", dispatch)
    if not is_ours:
        monkeypatch.setattr(writers, "_can_lease", lambda path: False)
    seen, witness = watch(), watch("b")
    write(tmp_path / "a")
    write(tmp_path / "b")
    witness.until("b")  # by now `seen` has all the events of "a"
    early = seen.until("b")
    assert (early, seen.after(61)) == (({"a": "created"}, []) if is_ours else ({}, [("a", "created")]))


def test_two_watches_on_one_folder_share_an_observer_until_the_last_closes(watch, tmp_path):
    def running():
        return sum(isinstance(thread, Observer) for thread in threading.enumerate())

    before = running()
    (tmp_path / "real/sub").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real")
    flat, deep = watch(folder=tmp_path / "real"), watch(folder=tmp_path / "link", recursive=True)
    assert running() == before + 1
    write(tmp_path / "real/sub/a")
    write(tmp_path / "real/b")
    assert flat.until("b") == {} and deep.until("b") == {"sub/a": "created"}
    deep.watcher.close()
    write(tmp_path / "real/c")
    assert "sub/a" not in flat.until("c")
    flat.watcher.close()
    assert running() == before


def test_a_folder_that_cannot_be_observed_is_polled(watch, tmp_path, monkeypatch):
    def refuse(self):
        raise OSError("inotify watch limit reached")

    monkeypatch.setattr(Observer, "start", refuse)
    seen = watch()
    write(tmp_path / "a")
    assert seen.after(1) == [("a", "created")] and "watch limit" in seen.warnings[0]


def test_source_files_outside_hidden_folders_and_environments(watch, tmp_path):
    write(tmp_path / "env/pyvenv.cfg")
    write(tmp_path / "env/lib/old.py")
    write(tmp_path / "pkg/a.py")
    seen = watch("*.py", mode="closes", recursive=True, ignore_holding="pyvenv.cfg", by_inode=True)
    assert list(seen.watcher.versions()) == ["pkg/a.py"]
    for name in ("env/lib/b.py", ".git/c.py", "d.txt", "pkg/.same"):
        write(tmp_path / name)
    old = (tmp_path / "pkg/a.py").stat()
    os.utime(tmp_path / "pkg/.same", ns=(old.st_atime_ns, old.st_mtime_ns))
    (tmp_path / "pkg/.same").replace(tmp_path / "pkg/a.py")
    assert seen.until("pkg/a.py") == {}

"""`@watch`: with the system's events, by polling, and under `tick`."""

import os
import shutil
import sys
import threading

import pytest
from source_helpers import Flag, HandClock, Seen, ends, simulated, threads_since, tick_after
from support import PATIENCE, wait_until

from runner import Runner, UsageError, periodic, then, thread, watch

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who has a file open")


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def watcher(folder, *pattern, threaded=False, **options):
    class Job(Runner):
        seen = Seen()

        @thread(threaded)
        @watch(folder, *pattern, **options)
        def file(self, path, event):
            size = None if event == "deleted" else len(path.read_bytes())
            self.seen.put((os.path.relpath(path, folder), event, size))

    return Job()


def put(path, text="x"):
    """Whole at once, so that a busy machine cannot show a handler half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(".new").write_text(text)
    path.with_name(".new").replace(path)


@pytest.fixture(params=[False, True], ids=["events", "polling"])
def live(request, periodic_caller, inbox):
    """Starts a watch, and gives what it sees once it is known to be watching."""

    def start(**options):
        put(inbox / "first")
        job = watcher(inbox, poll=request.param, **{"settle": 0.05, **options})
        periodic_caller(job).start()
        assert job.seen.take() == ("first", "created", 1)
        return job.seen

    return start


@pytest.fixture
def ticked(periodic_caller, inbox):
    """Starts a watch under `tick`, and gives a function that lets files settle and says what ran."""

    def start(*pattern, folder=inbox, **options):
        job = watcher(folder, *pattern, **options)
        caller = periodic_caller(job, clock=HandClock())
        caller.tick()

        def settled(*seconds):
            tick_after(caller, *(seconds or (0, 1)))
            return job.seen.take(job.seen.qsize())

        settled.caller = caller
        return settled

    return start


def test_each_way_of_saving_is_one_run_and_reading_is_none(live, inbox):
    seen = live(deleted=True, settle=0.2)
    put(inbox / "first", "renamed")
    assert seen.take() == ("first", "modified", 7)
    with (inbox / "first").open("r+") as file:
        file.write("overwritten")
    assert seen.take() == ("first", "modified", 11)
    (inbox / "first").read_text()
    (inbox / "first").rename(inbox / "second")
    assert sorted(seen.take(2)) == [("first", "deleted", None), ("second", "created", 11)]


def test_a_folder_that_is_removed_and_made_again_is_still_watched(live, inbox):
    seen = live()
    shutil.rmtree(inbox)
    for name in "ab":
        put(inbox / name)
        assert seen.take() == (name, "created", 1)


def test_a_folder_moved_in_is_read_and_then_watched_and_one_moved_out_is_deleted(live, inbox, tmp_path):
    seen = live(recursive=True, deleted=True)
    put(tmp_path / "batch/deep/a")
    (tmp_path / "batch").rename(inbox / "batch")
    assert seen.take() == ("batch/deep/a", "created", 1)
    put(inbox / "batch/deep/b")
    assert seen.take() == ("batch/deep/b", "created", 1)
    (inbox / "batch").rename(tmp_path / "gone")
    assert sorted(seen.take(2)) == [(f"batch/deep/{name}", "deleted", None) for name in "ab"]


def link(path, target):
    path.with_name("..link").symlink_to(target)
    path.with_name("..link").replace(path)


def test_a_folder_that_is_a_link_is_followed_when_it_is_swapped(live, inbox, tmp_path):
    link(inbox, inbox.rename(tmp_path / "one"))
    seen = live()
    put(inbox / "a")
    assert seen.take() == ("a", "created", 1)
    put(tmp_path / "two/a", "new")
    link(inbox, tmp_path / "two")
    assert seen.take() == ("a", "modified", 3)
    put(inbox / "b")
    assert seen.take() == ("b", "created", 1)


@on_linux
def test_a_writer_that_pauses_is_waited_for(live, inbox):
    with (inbox / "early").open("wb", buffering=0) as early:
        early.write(b"x")
        seen = live()
        with (inbox / "late").open("wb", buffering=0) as late:
            late.write(b"x")
            put(inbox / "later")
            assert seen.take() == ("later", "created", 1)
            late.write(b"x")
        assert seen.take() == ("late", "created", 2)
    assert seen.take() == ("early", "created", 1)


@on_linux
def test_a_warning_names_the_writer_that_is_waited_for(ticked, inbox, caplog):
    with (inbox / "a").open("w"), (inbox / "a").open():
        settled, impatient = ticked(), ticked(wait_for_close=False)
        assert settled() == [] and not caplog.text
        assert settled(10, 86400) == [] and impatient() == [("a", "created", 0)]
        assert f"Waiting for process {os.getpid()} to close {inbox / 'a'}" in caplog.text
    with (inbox / "a").open():
        assert settled(0) == [("a", "created", 0)]


@on_linux
def test_a_log_that_is_never_closed_comes_about_once_a_minute(ticked, inbox):
    settled, events = ticked(), []
    with (inbox / "log").open("ab", buffering=0) as log:
        for _ in range(15):
            log.write(b"x")
            events += [event for _, event, _ in settled(0, 10)]
    assert events == ["created", "modified"]


@pytest.mark.parametrize("threaded", [False, True])
def test_each_file_of_a_burst_comes_once_and_no_thread_is_left(periodic_caller, inbox, threaded):
    before = threading.enumerate()
    job = watcher(inbox, settle=0.05, threaded=threaded)
    caller = periodic_caller(job).start()
    for number in range(1500):
        put(inbox / str(number))
    assert sorted(int(name) for name, _, _ in job.seen.take(1500)) == list(range(1500))
    assert caller.stop(PATIENCE) and job.seen.empty() and threads_since(before) == []


def test_an_observer_that_raises_does_not_keep_the_caller_from_stopping(
    periodic_caller, inbox, monkeypatch, caplog
):
    from watchdog.observers import Observer

    def stop(self, stop=Observer.stop):
        stop(self)
        raise RuntimeError("cannot switch to a different thread")

    monkeypatch.setattr(Observer, "stop", stop)
    before = threading.enumerate()
    put(inbox / "a")
    job = watcher(inbox, settle=0)
    caller = periodic_caller(job).start()
    job.seen.take()
    assert caller.stop(PATIENCE) and "did not stop cleanly" in caplog.text
    wait_until(lambda: not threads_since(before))


def test_a_file_written_in_chunks_comes_once_and_whole(ticked, inbox):
    settled = ticked()
    with (inbox / "big").open("wb", buffering=0) as file:
        for _ in range(10):
            file.write(bytes(1 << 20))
            assert settled(0, 0.3) == []
    assert settled(0.3, 0.3, 0.3, 5) == [("big", "created", 10 << 20)]


@pytest.mark.parametrize(
    ("pattern", "options", "names"),
    [
        ("*", {}, ["B.CSV", "a.csv", "c.txt"]),
        ("*.csv", {}, ["B.CSV", "a.csv"]),
        (["a.*", "*.txt"], {}, ["a.csv", "c.txt"]),
        ("*.csv", {"recursive": True}, ["B.CSV", "a.csv", "sub/d.csv"]),
        ("*.csv", {"ignore": "a*"}, [".e.csv", "B.CSV"]),
        ("*.tmp", {}, ["f.tmp"]),
        (".e*", {}, [".e.csv"]),
    ],
)
def test_patterns_choose_the_files(ticked, inbox, pattern, options, names):
    for name in ("a.csv", "B.CSV", "c.txt", "sub/d.csv", ".git/x.csv", ".e.csv", "f.tmp", "g.part", "h~"):
        put(inbox / name)
    assert [name for name, _, _ in ticked(pattern, **options)()] == names


def test_without_existing_only_later_versions_come(ticked, inbox):
    put(inbox / "a")
    put(inbox / "b")
    settled = ticked(existing=False)
    put(inbox / "b", "new")
    assert settled() == [("b", "modified", 3)]


def test_a_deletion_is_no_run_unless_asked_for_and_a_brief_file_is_none(ticked, inbox):
    put(inbox / "a")
    settled = ticked()
    settled()
    (inbox / "a").unlink()
    put(inbox / "brief")
    settled(0)
    (inbox / "brief").unlink()
    assert settled() == []
    put(inbox / "a")
    assert settled() == [("a", "created", 1)]


def test_a_file_that_cannot_be_looked_at_is_not_taken_for_deleted(ticked, inbox, tmp_path, caplog):
    put(tmp_path / "target")
    (inbox / "a").symlink_to(tmp_path / "target")
    settled = ticked(deleted=True)
    assert settled() == [("a", "created", 1)]
    (tmp_path / "target").unlink()
    (tmp_path / "target").symlink_to(inbox / "a")
    assert settled() == [] and "cannot be read" in caplog.text


def test_a_missing_folder_is_waited_for(ticked, inbox, caplog):
    settled = ticked(folder=inbox / "later")
    assert "Waiting for the watched folder" in caplog.text
    put(inbox / "later/a")
    assert settled() == [("a", "created", 1)]


def test_the_path_may_be_one_file(ticked, inbox):
    put(inbox / ".env")
    put(inbox / "other")
    assert ticked(folder=inbox / ".env")() == [(".", "created", 1)]


def test_a_pause_holds_files_and_only_their_newest_version_comes(ticked, inbox):
    settled = ticked()
    settled.caller.pause()
    for text in ("a", "bb"):
        put(inbox / "a", text)
        assert settled() == []
    settled.caller.resume()
    assert settled() == [("a", "created", 2)]


def test_a_file_that_changes_during_its_run_comes_again_after_it(periodic_caller, inbox):
    seen, release = Seen(), Flag()

    class Job(Runner):
        @thread
        @watch(inbox, settle=0)
        def file(self, path):
            seen.put(path.read_text())
            release.expect()

    put(inbox / "a", "one")
    periodic_caller(Job).start()
    assert seen.take() == "one"
    put(inbox / "a", "second")
    put(inbox / "b", "other")
    assert seen.take() == "other"
    release.set()
    assert seen.take() == "second"


def test_a_version_whose_chain_failed_comes_again_only_at_the_next_start(periodic_caller, inbox):
    class Job(Runner):
        @then("follow")
        @watch(inbox)
        def file(self): ...

        def on_follow(self, path):
            assert path.name == "good"

    put(inbox / "good")
    put(inbox / "bad")
    caller = periodic_caller(Job, clock=HandClock(), store=inbox.parent / "state.db")
    for total in (2, 3):
        tick_after(caller, 0, 1, 1, 1)
        caller.stop()
        assert caller.status()["Job.file"].executed == total


def test_simulate_sees_the_files_that_handlers_write(inbox):
    class Writer(Runner):
        @periodic("100d")
        def write(self, ctx):
            put(inbox / ctx.run_id)

    runs = simulated(Writer, watcher(inbox), seconds=365 * 86400)
    assert len(runs) >= 6 and ends(runs, "file") == [second + 1 for second in ends(runs, "write")]


@pytest.mark.parametrize("arguments", [(5,), ("",), (".", "a/*"), (".", 5), (".", [])])
def test_bad_options_fail_at_the_decorator(arguments):
    with pytest.raises(UsageError, match="@watch"):
        watch(*arguments)

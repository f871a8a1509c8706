"""The file itself: creating, refusing, migrating, and running out of room or patience."""

import os
import shutil
import sqlite3
import stat
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from store_processes import other_process, output_of

from runner.errors import StoreError, StoreUnavailable, UsageError
from runner.stores import open_store
from runner.stores.contract.support import add, claim, demand, ids, job, run, together
from runner.stores.records import Outcome, Retention
from runner.stores.sqlite import opening, schema


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def query(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()


def filled(path):
    store = open_store(path)
    store.jobs.add_many([job()] * 3000)
    store.close()


def test_all_that_it_creates_is_private(tmp_path):
    store = open_store(tmp_path / "a" / "b" / "state.db")
    store.members.join("")
    store.listen(print)
    modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in tmp_path.rglob("*")}
    store.close()
    assert {"a", "b", "state.db", "state.db-wal", "state.db-peers", "state.db-wake"} <= modes.keys()
    assert set(modes.values()) == {0o600, 0o700}


def test_commits_are_synced_to_a_write_ahead_log(path):
    with open_store(path)._database.write() as tx:
        assert (tx.value("PRAGMA journal_mode"), tx.value("PRAGMA synchronous")) == ("wal", 2)


def text_file(path):
    path.write_text("name,total\n" * 500)


def one_byte(path):
    path.write_text("\n")


def another_programs(path):
    execute(path, "CREATE TABLE jobs (id); INSERT INTO jobs VALUES (1)")


def another_programs_with_a_log(path):
    source = path.with_name("source")
    with closing(sqlite3.connect(source)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE jobs (id)")
        for suffix in ("", "-wal"):
            shutil.copy(f"{source}{suffix}", f"{path}{suffix}")


def newer(path):
    filled(path)
    execute(path, "PRAGMA user_version = 99")


def truncated(path):
    filled(path)
    os.truncate(path, path.stat().st_size // 2)


def overwritten(path):
    filled(path)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"\xff" * 9000)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (text_file, "not a runner store"),
        (one_byte, "not a runner store"),
        (another_programs, "not a runner store"),
        (another_programs_with_a_log, "not a runner store"),
        (newer, "newer runner"),
        (truncated, "damaged"),
        (overwritten, "damaged"),
    ],
)
def test_a_file_that_is_not_ours_to_write_is_left_untouched(path, make, message):
    def contents():
        return {each: each.read_bytes() for each in path.parent.iterdir() if not each.name.endswith("-shm")}

    make(path)
    before, store = contents(), open_store(path)
    for use in (
        lambda: add(store),
        store.jobs.counts,
        lambda: store.members.join(""),
        lambda: store.listen(print),
    ):
        with pytest.raises(StoreError, match=message) as caught:
            use()
        assert not isinstance(caught.value, StoreUnavailable)
    assert contents() == before


def test_a_folder_or_a_path_through_a_file_is_refused(path):
    path.touch()
    for place in (path.parent, path / "state.db"):
        with pytest.raises(StoreError, match="store= or --store"):
            add(open_store(place))


@pytest.mark.parametrize("name", ["state.db", "deeper/state.db"])
def test_a_folder_that_cannot_be_written_names_the_setting(name):
    code = """
        open_store(":memory:").jobs.add([job])
        if os.geteuid() == 0:
            os.setuid(65534)
        try:
            store.jobs.add([job])
        except StoreError as error:
            print(error)
    """
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o555)
        assert "store= or --store" in output_of(Path(folder, name), code)


def test_processes_that_create_one_store_at_once_all_start(tmp_path):
    code = """
        for place in sys.stdin:
            store = open_store(place.strip())
            print(store.members.join(""), store.jobs.add([job])[0].id)
            store.close()
    """
    with ExitStack() as stack:
        children = [stack.enter_context(other_process(":memory:", code)) for _ in range(4)]
        for attempt in range(15):
            for child in children:
                print(tmp_path / str(attempt) / "state.db", file=child.stdin)
            peers, jobs = zip(*(child.stdout.readline().split() for child in children), strict=True)
            assert (len(set(peers)), sorted(jobs)) == (4, ["1", "2", "3", "4"])


def test_a_migration_applies_wholly_or_not_at_all(path, monkeypatch):
    filled(path)
    released, step = schema.MIGRATIONS, "ALTER TABLE jobs ADD colour TEXT"
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, f"{step}; nonsense"])
    with pytest.raises(StoreError):
        add(open_store(path))
    assert query(path, "PRAGMA user_version") == [(len(released),)]
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, step])
    add(open_store(path))
    assert query(path, "SELECT count(*) FROM jobs WHERE colour IS NULL") == [(3001,)]
    assert query(path, "PRAGMA user_version") == [(len(released) + 1,)]


def test_a_lock_held_elsewhere_stops_writers_for_now_and_no_reader(path, monkeypatch):
    monkeypatch.setattr(opening, "PATIENCE", 0.05)
    store = open_store(path)
    peer, first = store.members.join(""), add(store)

    def blocked(_):
        with pytest.raises(StoreUnavailable, match="locked"):
            add(store)

    with other_process(path, "with store._database.write(): print(); input()") as child:
        child.stdout.readline()
        together(4, blocked)
        with pytest.raises(StoreUnavailable, match="locked"):
            claim(store, peer)
        assert (ids(store.jobs.find()), store.members.rescue()) == ([first], 0)
    monkeypatch.undo()
    assert ids(claim(store, peer)) == [first]


def test_a_full_disk_loses_nothing_and_passes(path):
    code = """
        import resource
        peer = store.members.join("")
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_200_000, limits[1]))
        accepted, refused = 0, 0
        attempts = [lambda: len(store.jobs.add([job]))] * 200 + [
            lambda: store.jobs.add_many([job] * 5000),
            lambda: store.jobs.add_many(job._replace(arguments=f"{n:1000}") for n in range(9000)),
            lambda: store.jobs.exchange(peer, [], everything).claims,
        ]
        for attempt in attempts:
            try:
                accepted += attempt()
            except StoreUnavailable:
                refused += 1
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        print(accepted + len(store.jobs.add([job])), refused)
    """
    accepted, refused = map(int, output_of(path, code).split())
    assert accepted > 1 and refused > 3
    assert open_store(path).jobs.counts() == [("default", "a", "queued", accepted)]
    assert query(path, "PRAGMA integrity_check") == [("ok",)]


def test_one_threads_bad_job_fails_no_other_threads(path):
    store = open_store(path)

    def produce(number):
        for _ in range(30):
            if number:
                add(store)
            else:
                with pytest.raises(UsageError):
                    store.jobs.add([job("b"), job(priority=10**30)])

    together(5, produce)
    assert store.jobs.counts() == [("default", "a", "queued", 120)]


def test_pruning_lets_the_size_level_off(path):
    store = open_store(path)
    peer, sizes = store.members.join(""), []
    for turn in range(12):
        store.jobs.add_many([job()] * 1000)
        outcomes = [Outcome(held.id, 1, "succeeded") for held in claim(store, peer, 1000)]
        store.jobs.exchange(peer, outcomes, demand())
        store.history.record(peer, [run(f"{turn:02}{n:03}", "succeeded", turn) for n in range(1000)])
        store.prune(Retention(1e12, 1000, 1e12, 1000))
        sizes.append(query(path, "PRAGMA page_count")[0][0])
    assert sizes[-1] < sizes[3] * 1.1


def test_large_arguments_come_back_by_every_way_in_and_go_with_their_jobs(path):
    store, texts = open_store(path), ["a" * 50_000, "", "é\0" * 4000, "small"]
    jobs = [job()._replace(arguments=text) for text in texts]
    for each in jobs:
        store.jobs.add([each])
    keyed = jobs[0]._replace(key="k")
    assert store.jobs.add_many([*jobs, keyed, keyed]) == 5
    assert store.jobs.add([keyed])[0].arguments == texts[0]
    expected = [*texts, *texts, texts[0]]
    assert [each.arguments for each in store.jobs.dump()] == expected
    assert [each.arguments for each in store.jobs.find()] == expected[::-1]

    peer = store.members.join("")
    claims = claim(store, peer)
    assert [held.arguments for held in claims] == expected
    store.jobs.exchange(peer, [Outcome(held.id, held.attempt, "succeeded") for held in claims], None)
    assert query(path, "SELECT count(*) FROM large_arguments") == [(5,)]
    assert store.jobs.purge(["succeeded"]) == 9
    assert query(path, "SELECT count(*) FROM large_arguments") == [(0,)]


def test_a_store_that_is_never_closed_lets_go_of_its_file_quietly(python):
    source = """if True:
        import gc, os
        from runner.stores import open_store
        cycle = [open_store("state.db")]
        cycle[0].notes.set("a", {"b": "c"})
        cycle[0].jobs.counts()
        cycle.append(cycle)
        print(os.path.exists("state.db-wal"))  # which the last connection removes
        del cycle
        gc.collect()
        print(os.path.exists("state.db-wal"))
    """
    program = python("-W", "error::ResourceWarning", "-c", source)
    assert (program.wait(), program.out, program.err) == (0, "True\nFalse\n", "")

"""From format 1 to format 2, on a store that the first release wrote."""

import json
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from store_processes import other_process, output_of

from runner.errors import StoreError
from runner.stores import open_store
from runner.stores.contract.support import add, claim, get

LARGE = json.dumps({"order": "x" * 3500}, separators=(",", ":"))
#: How the first release stores a job.
OLD_INSERT = """INSERT INTO jobs (handler, max_attempts, queue, priority, enqueued_at, run_at, waiting,
    arguments, key, label) VALUES ('Shop.on_ship', 10, 'default', 0, 1, 1, 0, '{}', NULL, NULL)"""
#: How it shows that a member is alive.
OLD_LOCK = """
    import fcntl
    os.mkdir(f"{store.location}-peers")
    file = open(f"{store.location}-peers/1", "w")
    fcntl.lockf(file, fcntl.LOCK_EX)
    print()
    input()
"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "runners" / ".runner" / "state.db"
    path.parent.mkdir(parents=True)
    execute(path, Path(__file__).with_name("sqlite_format_1.sql").read_text("utf-8"))
    execute(path, "UPDATE peers SET seen_at = 0")
    return path


@pytest.fixture
def store(path):
    with closing(open_store(path)) as store:
        yield store


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def contents(path):
    with closing(sqlite3.connect(path)) as connection:
        return [*connection.execute("PRAGMA user_version").fetchone(), *connection.iterdump()]


def test_everything_comes_through(store):
    assert (store.migrate(), store.migrate(), open_store(store.location).migrate()) == (True, False, False)
    states = ["succeeded", "failed", "cancelled", *["queued"] * 2, *["running"] * 2, *["queued"] * 2]
    assert [each.state for each in reversed(store.jobs.find())] == states
    assert get(store, 1).result == '{"result":7}' and "ValueError: boom" in get(store, 2).error
    assert (get(store, 4).label, add(store, "Shop.on_ship", key="later")) == ("gift", 4)
    assert get(store, 5).arguments == LARGE
    assert add(store) == 11  # the id of the purged job is not used again

    assert store.schedules.slots({})["Shop.tick"] == 1798898308
    assert store.notes.get("control").keys() == {"hold:Shop.nightly", "hold:Shop.on_ship"}
    assert "a.csv" in store.notes.get("watch:Shop.load:inbox:*")
    counts = {each.handler: (each.succeeded, each.skipped) for each in store.history.summaries()}
    assert counts == {"Shop.load": (1, 0), "Shop.slow": (0, 2), "Shop.tick": (5, 0)}
    assert len(store.history.find()) == 9

    assert (store.members.alive(), store.members.rescue()) == ([], 1)
    assert [each.state for each in store.history.find("Shop.slow")] == ["skipped", "skipped", "interrupted"]
    assert (get(store, 6).state, get(store, 6).crashes, get(store, 7).state) == ("queued", 1, "cancelled")
    member = store.members.join("")
    assert store.members.lease(member, ["watch:Shop.load:inbox:*"])
    due = claim(store, member, handlers=frozenset(["Shop.on_ship"]))
    assert [(each.id, each.arguments) for each in due] == [(9, '{"order":10}'), (8, LARGE)]


def test_the_migrated_tables_equal_fresh_ones(store, path):
    def tables(path):
        with closing(sqlite3.connect(path)) as connection:
            return connection.execute("SELECT name, sql FROM sqlite_master ORDER BY name").fetchall()

    add(store)
    add(open_store(path.with_name("fresh.db")))
    assert tables(path) == tables(path.with_name("fresh.db"))


def test_reading_migrates_nothing(store, path):
    before = contents(path)
    for read in (store.jobs.counts, store.history.find, store.members.alive, lambda: store.listen(print)):
        with pytest.raises(StoreError, match="`runner migrate`"):
            read()
    assert contents(path) == before


def test_reading_creates_nothing(tmp_path):
    store = open_store(tmp_path / "new" / "state.db")
    assert (store.jobs.counts(), store.history.find(), store.members.rescue()) == ([], [], 0)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "command", ["status", "health", "history", "jobs list", "jobs export", "ui --port 0"]
)
def test_a_command_that_reads_names_the_one_that_migrates(python, path, command):
    before, program = contents(path), python("-m", "runner", *command.split())
    assert program.wait() != 0
    assert "`runner migrate`" in program.out + program.err and "Traceback" not in program.err
    assert contents(path) == before


def test_the_command_migrates_or_creates(python, path):
    for options, said in (([], "Migrated"), ([], "is up to date"), (["--store", "new.db"], "Created")):
        program = python("-m", "runner", "migrate", *options)
        assert program.wait() == 0 and said in program.out
    assert contents(path)[0] == 2


def test_nothing_migrates_while_an_old_process_is_alive(store, path):
    before = contents(path)
    with other_process(path, OLD_LOCK) as old:
        old.stdout.readline()
        for write in (store.migrate, lambda: add(store), lambda: store.members.join("")):
            with pytest.raises(StoreError, match=r"Stop the daemon with pid \d+"):
                write()
        assert contents(path) == before
    assert store.migrate()


def test_nor_while_one_that_has_lost_its_lock_is(store, path):
    with other_process(path, "input()") as old:
        profile = json.dumps({"kind": "worker", "pid": old.pid})
        execute(path, f"UPDATE peers SET profile = '{profile}', seen_at = strftime('%s', 'now')")
        with pytest.raises(StoreError, match=f"Stop the worker with pid {old.pid}"):
            store.migrate()
    assert store.migrate()


def test_an_old_producers_job_arrives_or_is_refused(store, path):
    code = f"""
        import sqlite3, time
        connection = sqlite3.connect(store.location, isolation_level=None, timeout=30)
        try:
            while True:
                print(connection.execute({OLD_INSERT!r}).lastrowid)
                time.sleep(0.001)
        except sqlite3.OperationalError as error:
            sys.exit(3 if "no column" in str(error) else 1)
    """
    with other_process(path, code) as old:
        accepted = [int(old.stdout.readline()) for _ in range(20)]
        store.migrate()
        accepted += map(int, old.stdout)
        assert old.wait() == 3
    assert [each.id for each in store.jobs.dump() if each.id > 10] == accepted


def test_a_kill_at_any_statement_leaves_format_1_whole(path):
    code = """
        import itertools, signal, sqlite3
        from contextlib import closing

        def contents():
            with closing(connect(store.location)) as connection:
                return [*connection.execute("PRAGMA user_version").fetchone(), *connection.iterdump()]

        def doomed(*arguments, **options):
            connection = connect(*arguments, **options)
            connection.execute("PRAGMA cache_spill = 1")  # so that half-done work reaches the log
            connection.set_trace_callback(lambda _: next(seen) < last or os.kill(os.getpid(), signal.SIGKILL))
            return connection

        connect, sqlite3.connect = sqlite3.connect, doomed
        before = contents()
        for last in itertools.count():
            if not os.fork():
                seen = itertools.count()
                os._exit(0 if store.migrate() else 1)
            status = os.wait()[1]
            if contents() != before:
                break
            assert status == signal.SIGKILL
        print(last)
    """
    assert int(output_of(path, code)) > 40
    assert (contents(path)[0], len(open_store(path).jobs.find())) == (2, 9)


def test_of_processes_that_start_at_once_one_migrates(path):
    code = "print(); input(); print(store.migrate(), store.jobs.add([job])[0].id)"
    with ExitStack() as stack:
        children = [stack.enter_context(other_process(path, code)) for _ in range(4)]
        for child in children:
            child.stdout.readline()
        for child in children:
            print(file=child.stdin)
        changed, ids = zip(*(child.stdout.readline().split() for child in children), strict=True)
    assert (changed.count("True"), sorted(ids)) == (1, ["11", "12", "13", "14"])
